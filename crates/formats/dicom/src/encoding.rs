//! Turns a transfer syntax and the pixel attributes into an [`Encoding`], and refuses the rest by name.

use dicom_dictionary_std::{tags, uids};
use dicom_object::InMemDicomObject;
use dicom_transfer_syntax_registry::{TransferSyntaxIndex, TransferSyntaxRegistry};
use slidegate_core::{ColourTag, Compression, Encoding, Error, Result};

use crate::attributes::Attributes;

const EXPLICIT_VR_BIG_ENDIAN: &str = "1.2.840.10008.1.2.2";

fn unsupported_syntax(uid: &str) -> Error {
    match TransferSyntaxRegistry.get(uid) {
        Some(syntax) => Error::unsupported(format!("the transfer syntax {} ({uid})", syntax.name())),
        None => Error::unsupported(format!("the unknown transfer syntax {uid:?}")),
    }
}

/// Refuses the transfer syntaxes in which even the header is not plain little-endian.
pub(crate) fn refuse_unwalkable(syntax: &str) -> Result<()> {
    match syntax {
        EXPLICIT_VR_BIG_ENDIAN | uids::DEFLATED_EXPLICIT_VR_LITTLE_ENDIAN => Err(unsupported_syntax(syntax)),
        _ => Ok(()),
    }
}

pub(crate) fn read(object: &InMemDicomObject, syntax: &str) -> Result<Encoding> {
    let compression = match syntax {
        uids::IMPLICIT_VR_LITTLE_ENDIAN | uids::EXPLICIT_VR_LITTLE_ENDIAN => Compression::None,
        uids::RLE_LOSSLESS => Compression::DicomRle,
        uids::JPEG_BASELINE8_BIT | uids::JPEG_EXTENDED12_BIT => Compression::Jpeg,
        uids::JPEG2000_LOSSLESS
        | uids::JPEG2000
        | uids::HTJ2K_LOSSLESS
        | uids::HTJ2K_LOSSLESS_RPCL
        | uids::HTJ2K => Compression::Jpeg2000,
        uids::JPEGLS_LOSSLESS | uids::JPEGLS_NEAR_LOSSLESS => Compression::JpegLs,
        uids::JPEGXL_LOSSLESS | uids::JPEGXLJPEG_RECOMPRESSION | uids::JPEGXL => Compression::JpegXl,
        other => return Err(unsupported_syntax(other)),
    };
    let allocated = object.required_count(tags::BITS_ALLOCATED)?;
    let stored = object.count(tags::BITS_STORED)?.unwrap_or(allocated);
    if (allocated, stored) != (8, 8) {
        return Err(Error::unsupported(format!("{stored}-bit samples in {allocated}-bit cells")));
    }
    if object.count(tags::PIXEL_REPRESENTATION)?.unwrap_or(0) != 0 {
        return Err(Error::unsupported("signed samples"));
    }

    let photometric = object.text(tags::PHOTOMETRIC_INTERPRETATION);
    let photometric = photometric.ok_or_else(|| Error::malformed("PhotometricInterpretation is missing"))?;
    let self_describing = matches!(compression, Compression::Jpeg | Compression::Jpeg2000);
    let refuse =
        |what: &str| Err(Error::unsupported(format!("{what} (PhotometricInterpretation {photometric:?})")));
    let colour = match photometric.as_str() {
        "RGB" => ColourTag::Rgb,
        "MONOCHROME1" => ColourTag::InvertedGrey,
        "MONOCHROME2" => ColourTag::Grey,
        // These name what a JPEG XL stream holds inside. Its decoder gives RGB.
        "XYB" | "YBR_RCT" | "YBR_ICT" | "YBR_FULL" | "YBR_FULL_422" if compression == Compression::JpegXl => {
            ColourTag::Rgb
        }
        "YBR_FULL" => ColourTag::YCbCr,
        "YBR_FULL_422" if self_describing => ColourTag::YCbCr,
        "YBR_ICT" if self_describing => ColourTag::Ict,
        "YBR_RCT" if self_describing => ColourTag::Rct,
        "YBR_FULL_422" => return refuse("subsampled YCbCr outside a JPEG or JPEG 2000 stream"),
        "PALETTE COLOR" => return refuse("palette colour"),
        _ => return refuse("this colour space in this transfer syntax"),
    };
    let mut encoding = Encoding::new(compression, colour);
    let samples = object.required_count(tags::SAMPLES_PER_PIXEL)?;
    if samples as usize != encoding.samples() {
        return refuse(&format!("a multi-channel or mislabelled image of {samples} samples a pixel"));
    }
    // A compressed frame is one stream that orders its own samples, whatever this attribute says.
    if compression == Compression::None && samples > 1 {
        encoding.planar = match object.count(tags::PLANAR_CONFIGURATION)?.unwrap_or(0) {
            0 => false,
            1 => true,
            other => return Err(Error::unsupported(format!("PlanarConfiguration {other}"))),
        };
    }
    Ok(encoding)
}
