//! The byte-oriented codecs: none, LZW, Deflate, Zstandard, PackBits and DICOM's RLE.
//!
//! Damage in the wanted rows may show only at the end of a stream, as a wrong checksum or length. So each reads on
//! to that end, where LZW and the run-length codecs only count, and Deflate has to inflate.

use std::io::{self, Read};

use flate2::{Decompress, FlushDecompress, Status};
use ruzstd::decoding::StreamingDecoder;
use slidegate_core::{Codec, Compression, Depth, Encoding, Result, memory};

use crate::Rows;
use crate::error::corrupt;
use crate::lzw::Lzw;

/// Deflate copies its window after each call, so a call should cover a usual tile.
const UNWANTED_BYTES: usize = 256 << 10;

/// Decoder state that is kept from tile to tile.
#[derive(Default)]
pub(crate) struct Decoders {
    pub lzw: Lzw,
    deflate: Option<Decompress>,
    /// Where Deflate's unwanted rows go.
    unwanted: Vec<u8>,
}

impl Decoders {
    /// Checks the whole stream, and fills `out` with its first rows, in 8 bits a sample.
    pub(crate) fn decode(
        &mut self,
        encoding: &Encoding,
        bytes: &[u8],
        shape: Rows,
        out: &mut [u8],
    ) -> Result<()> {
        if encoding.depth != Depth::Eight {
            let mut wide = memory::zeroed(2 * out.len())?;
            self.expand(encoding, bytes, shape, &mut wide)?;
            for (wide, narrow) in wide.chunks(shape.row).zip(out.chunks_mut(shape.row / 2)) {
                narrow_row(encoding, shape.samples, wide, narrow);
            }
            return Ok(());
        }
        self.expand(encoding, bytes, shape, out)?;
        if encoding.predictor {
            out.chunks_mut(shape.row).for_each(|row| match shape.samples {
                1 => sum_along::<1>(row),
                2 => sum_along::<2>(row),
                3 => sum_along::<3>(row),
                _ => sum_along::<4>(row),
            });
        }
        Ok(())
    }

    /// Undoes the compression alone.
    fn expand(&mut self, encoding: &Encoding, bytes: &[u8], shape: Rows, out: &mut [u8]) -> Result<()> {
        let Rows { samples, visible, whole, .. } = shape;
        let len = match encoding.compression {
            Compression::Lzw => {
                let (len, has_end) = self.lzw.decode(bytes, out, whole)?;
                return shape.check_lzw(len, has_end);
            }
            Compression::Deflate => {
                let (len, has_end) = self.deflate(bytes, out)?;
                return shape.check_deflate(len, has_end);
            }
            Compression::Zstd => zstd(bytes, out, shape).map_err(|cause| corrupt(Codec::Zstd, cause))?,
            Compression::PackBits => pack_bits(bytes, out.iter_mut()),
            Compression::DicomRle => dicom_rle(bytes, samples, out)?,
            _ => {
                let len = bytes.len().min(out.len());
                out[..len].copy_from_slice(&bytes[..len]);
                bytes.len().min(visible)
            }
        };
        shape.check_length(len)
    }

    /// Gives the length of all that `bytes` hold, and whether a checksum follows it.
    fn deflate(&mut self, bytes: &[u8], out: &mut [u8]) -> Result<(usize, bool)> {
        let decoder = self.deflate.get_or_insert_with(|| Decompress::new(true));
        decoder.reset(true);
        self.unwanted.resize(UNWANTED_BYTES, 0);
        let mut room = out;
        loop {
            let (read, before) = (decoder.total_in() as usize, decoder.total_out() as usize);
            let status = (decoder.decompress(&bytes[read..], room, FlushDecompress::None))
                .map_err(|cause| corrupt(Codec::Deflate, cause))?;
            let len = decoder.total_out() as usize;
            if status == Status::StreamEnd {
                return Ok((len, true));
            }
            if len - before < room.len() {
                return Ok((len, false));
            }
            room = &mut self.unwanted;
        }
    }
}

/// Gives the length of all that `bytes` hold, of which `out` takes the start.
fn zstd(mut bytes: &[u8], mut out: &mut [u8], shape: Rows) -> io::Result<usize> {
    // A last strip may be padded to the height of the others.
    let (mut len, most) = (0, shape.padded as u64);
    while !bytes.is_empty() {
        let mut frame = StreamingDecoder::new(&mut bytes).map_err(io::Error::other)?;
        len += io::copy(&mut frame.by_ref().take(out.len() as u64), &mut out)?;
        len += io::copy(&mut frame.by_ref().take(most + 1 - len), &mut io::sink())?;
        if len > most {
            return Err(io::Error::other("it holds more than its rows"));
        }
        let stated = frame.decoder.get_checksum_from_data();
        if stated.is_some() && stated != frame.decoder.get_calculated_checksum() {
            return Err(io::Error::other("its checksum is wrong"));
        }
    }
    Ok(len as usize)
}

/// The 8-bit sample that is nearest to a 16-bit one.
pub(crate) fn narrow(sample: u16) -> u8 {
    ((u32::from(sample) + 128) / 257) as u8
}

/// Undoes any differencing of a row of 16-bit samples, and scales them.
fn narrow_row(encoding: &Encoding, samples: usize, wide: &[u8], out: &mut [u8]) {
    let read = if encoding.depth == Depth::SixteenBig { u16::from_be_bytes } else { u16::from_le_bytes };
    let mut left = [0u16; 4];
    for ((&pair, sample), channel) in wide.as_chunks().0.iter().zip(out).zip((0..samples).cycle()) {
        left[channel] = if encoding.predictor { left[channel].wrapping_add(read(pair)) } else { read(pair) };
        *sample = narrow(left[channel]);
    }
}

/// Undoes TIFF's horizontal differencing.
fn sum_along<const SAMPLES: usize>(row: &mut [u8]) {
    let mut left = [0u8; SAMPLES];
    for pixel in row.as_chunks_mut::<SAMPLES>().0 {
        left = std::array::from_fn(|index| left[index].wrapping_add(pixel[index]));
        *pixel = left;
    }
}

/// Gives the length of all that `bytes` hold, of which `out` takes the start.
fn pack_bits<'a>(mut bytes: &[u8], mut out: impl ExactSizeIterator<Item = &'a mut u8>) -> usize {
    let mut len = 0;
    while let Some(&code) = bytes.split_off_first() {
        let (stored, repeats) = match code {
            0..128 => (usize::from(code) + 1, 1),
            128 => continue,
            _ => (1, 257 - usize::from(code)),
        };
        let Some(run) = bytes.split_off(..stored) else { break };
        len += stored * repeats;
        if out.len() > 0 {
            std::iter::repeat_n(run, repeats)
                .flatten()
                .zip(&mut out)
                .for_each(|(&value, byte)| *byte = value);
        }
    }
    len
}

/// DICOM PS3.5, annex G: sixteen little-endian words, a count and the segments' offsets.
fn dicom_rle(bytes: &[u8], samples: usize, out: &mut [u8]) -> Result<usize> {
    let bad_header = || corrupt(Codec::RunLength, format!("its header does not give {samples} segments"));
    let (words, _) = bytes.get(..64).ok_or_else(bad_header)?.as_chunks::<4>();
    let word = |index: usize| u32::from_le_bytes(words[index]) as usize;
    if word(0) != samples {
        return Err(bad_header());
    }
    (0..samples).try_fold(usize::MAX, |least, sample| {
        let end = if sample + 1 < samples { word(sample + 2) } else { bytes.len() };
        let segment = bytes.get(word(sample + 1)..end).ok_or_else(bad_header)?;
        Ok(least.min(samples * pack_bits(segment, out[sample..].iter_mut().step_by(samples))))
    })
}
