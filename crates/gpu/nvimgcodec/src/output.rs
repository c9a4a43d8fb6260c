//! What to ask nvImageCodec for, so that it never makes a colour decision of its own.
//!
//! JPEG is taken as raw planes ("sYCC"), whatever they hold. The library would otherwise convert Aperio's
//! RGB tiles as if they were YCbCr and report success. The compose kernel then upsamples and converts.
//!
//! JPEG 2000 is taken as interleaved "RGB". The library leaves full-resolution components as they are,
//! but always converts subsampled ones, so those must not be converted a second time.

use std::ffi::c_int;

use slidegate_codec::{Colour, Layout, Sampling, TileHeader};
use slidegate_core::{Alpha, Codec, Error, ErrorKind, Result};
use slidegate_cuda::Job;

use crate::sys;

fn sampling_code(sampling: Sampling) -> Option<c_int> {
    match (sampling.x, sampling.y) {
        (1, 1) => Some(sys::SAMPLING_444),
        (2, 1) => Some(sys::SAMPLING_422),
        (2, 2) => Some(sys::SAMPLING_420),
        (1, 2) => Some(sys::SAMPLING_440),
        (4, 1) => Some(sys::SAMPLING_411),
        _ => None,
    }
}

pub(crate) fn layout(header: &TileHeader) -> Result<Layout> {
    let TileHeader { codec, size, components, sampling, colour, .. } = *header;
    match (codec, components, sampling_code(sampling)) {
        _ if header.is_reduced() => Err(Error::new(
            ErrorKind::CodecUnsupported,
            "the codec is unsupported: nvImageCodec does not decode JPEG at a reduced size",
        )),
        (Codec::Jpeg, 1 | 3, Some(_)) | (Codec::Jpeg2000 | Codec::Htj2k, 1, _) => {
            Ok(Layout::planar(header, Alpha::None, 1))
        }
        (Codec::Jpeg2000 | Codec::Htj2k, 3, Some(sys::SAMPLING_444)) => {
            Ok(Layout::interleaved(size, 3, colour, Alpha::None))
        }
        (Codec::Jpeg2000 | Codec::Htj2k, 3, Some(sys::SAMPLING_422 | sys::SAMPLING_420))
            if colour == Colour::YCbCr =>
        {
            Ok(Layout::rgb(size))
        }
        _ => Err(Error::new(
            ErrorKind::CodecUnsupported,
            format!(
                "the codec is unsupported: nvImageCodec does not decode {codec} with {components} components and {} x {} chroma sampling",
                sampling.x, sampling.y
            ),
        )),
    }
}

pub(crate) fn image_info(job: &Job<'_>, stream: usize) -> sys::ImageInfo {
    let layout = &job.layout;
    let (num_planes, sample_format, color_spec, chroma_subsampling) =
        match (job.header.components, job.header.codec) {
            (1, _) => (1, sys::FORMAT_PLANAR_Y, sys::COLOUR_GREY, sys::SAMPLING_GREY),
            (_, Codec::Jpeg) => (
                3,
                sys::FORMAT_PLANAR_YUV,
                sys::COLOUR_SYCC,
                sampling_code(layout.sampling).unwrap_or_default(),
            ),
            _ => (1, sys::FORMAT_INTERLEAVED_RGB, sys::COLOUR_SRGB, sys::SAMPLING_444),
        };
    let mut info = sys::ImageInfo {
        color_spec,
        chroma_subsampling,
        sample_format,
        orientation: sys::Orientation::default(),
        num_planes,
        buffer: job.output as sys::Handle,
        buffer_kind: sys::BUFFER_ON_DEVICE,
        cuda_stream: stream as sys::Handle,
        ..Default::default()
    };
    for (index, plane) in layout.planes.iter().enumerate().take(num_planes as usize) {
        let size = layout.plane_size(index);
        info.plane_info[index] = sys::PlaneInfo {
            width: size.width,
            height: size.height,
            row_stride: plane.stride,
            num_channels: plane.step as u32,
            sample_type: sys::SAMPLE_U8,
            precision: 8,
            ..Default::default()
        };
    }
    info
}
