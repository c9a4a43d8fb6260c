//! Turns a directory's tags into an [`Encoding`], and refuses every layout that would decode to the wrong pixels.

use slidegate_core::{Alpha, ColourTag, Compression, Depth, Encoding, Error, Result};
use tiff::tags::Tag;

use crate::file::Directory;

const YCBCR_COEFFICIENTS: Tag = Tag::Unknown(529);
const REFERENCE_BLACK_WHITE: Tag = Tag::Unknown(532);
const IMAGE_DEPTH: Tag = Tag::Unknown(32997);
const APERIO_YCBCR: u64 = 33003;
const APERIO_RGB: u64 = 33005;
const LIBVIPS_JPEG2000: u64 = 33004;

/// What wrote a file, as far as that changes the meaning of its colour tags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writer {
    Scanner,
    BioFormats,
    Unknown,
}

/// Oddities are added to `warnings`.
pub(crate) fn read(directory: &Directory, writer: Writer, warnings: &mut Vec<String>) -> Result<Encoding> {
    let (depth, bio_formats) = (depth(directory)?, writer == Writer::BioFormats);
    check_layout(directory, warnings)?;
    let code = directory.integer(Tag::Compression)?.unwrap_or(1);
    let compression = compression(code)?;
    let samples = directory.integer(Tag::SamplesPerPixel)?.unwrap_or(1);
    let planar = match directory.integer(Tag::PlanarConfiguration)?.unwrap_or(1) {
        _ if samples == 1 => false,
        1 => false,
        2 => true,
        other => return Err(Error::unsupported(format!("PlanarConfiguration {other}"))),
    };
    let is_picture = matches!(compression, Compression::Png | Compression::WebP | Compression::JpegXl);
    let colour = match (photometric(directory, compression, samples, warnings)?, code) {
        (grey @ (ColourTag::Grey | ColourTag::InvertedGrey), _) => grey,
        // These decoders give RGB, whatever the stream holds.
        (ColourTag::YCbCr, _) if is_picture && !planar => ColourTag::Rgb,
        // Bio-Formats tags every JPEG as YCbCr, even where it stores red, green and blue apart as grey pictures.
        (ColourTag::YCbCr, _) if planar && bio_formats && compression == Compression::Jpeg => ColourTag::Rgb,
        // No ScanScope stores colour planes apart.
        (tagged, APERIO_YCBCR) if planar && !bio_formats => tagged,
        // Aperio ScanScopes tag 33003 tiles as RGB and store YCbCr. Bio-Formats uses the code for plain RGB.
        (_, APERIO_YCBCR) if !bio_formats => ColourTag::YCbCr,
        (_, APERIO_YCBCR | APERIO_RGB) => ColourTag::Rgb,
        (tagged, _) => tagged,
    };
    let mut encoding = Encoding::new(compression, colour);
    encoding.alpha = alpha(directory, samples, encoding.samples() as u64)?;
    encoding.planar = planar;
    let transform_coded = is_picture || matches!(compression, Compression::Jpeg | Compression::Jpeg2000);
    if depth != Depth::Eight {
        if colour != ColourTag::Rgb {
            return Err(Error::unsupported(
                "16-bit samples that are not RGB, as in a fluorescence or multiplex image",
            ));
        }
        if transform_coded {
            return Err(Error::unsupported(format!("16-bit samples under compression code {code}")));
        }
    }
    encoding.depth = depth;
    // libvips writes no Software tag, converts only pictures with no alpha, and copies a scanner's description.
    let is_suspect = match code {
        LIBVIPS_JPEG2000 => !bio_formats && !directory.has(Tag::Software),
        _ => compression == Compression::Jpeg && writer == Writer::Unknown,
    };
    encoding.may_be_libvips = is_suspect && colour == ColourTag::Rgb && samples == 3;
    encoding.predictor = match directory.integer(Tag::Predictor)?.unwrap_or(1) {
        _ if transform_coded => false,
        1 => false,
        // libtiff ignores the tag here and tifffile obeys it.
        2 if compression == Compression::None => {
            return Err(Error::unsupported("a Predictor on uncompressed tiles"));
        }
        2 => true,
        other => return Err(Error::unsupported(format!("Predictor {other}"))),
    };
    // An interleaved JPEG or JPEG 2000 stream states its own sampling.
    if colour == ColourTag::YCbCr && (!transform_coded || planar) {
        refuse_unusual_ycbcr(directory)?;
    }
    if compression == Compression::Jpeg {
        if encoding.alpha != Alpha::None && !planar {
            return Err(Error::unsupported("JPEG tiles with an alpha sample"));
        }
        encoding.jpeg_tables = jpeg_tables(directory, warnings)?;
    }
    Ok(encoding)
}

pub(crate) fn compression(code: u64) -> Result<Compression> {
    let name = match code {
        1 => return Ok(Compression::None),
        5 => return Ok(Compression::Lzw),
        7 => return Ok(Compression::Jpeg),
        8 | 32946 => return Ok(Compression::Deflate),
        32773 => return Ok(Compression::PackBits),
        APERIO_YCBCR..=APERIO_RGB | 34712 => return Ok(Compression::Jpeg2000),
        34933 => return Ok(Compression::Png),
        34926 | 50000 => return Ok(Compression::Zstd),
        34927 | 50001 => return Ok(Compression::WebP),
        50002 | 52546 => return Ok(Compression::JpegXl),
        2..=4 => "CCITT fax",
        6 => "old-style JPEG",
        22610 | 34934 => "JPEG XR",
        34887 => "LERC",
        34925 => "LZMA",
        _ => "unknown",
    };
    Err(Error::unsupported(format!("{name} compression (code {code})")))
}

fn depth(directory: &Directory) -> Result<Depth> {
    let bits = directory.integers(Tag::BitsPerSample)?;
    let first = bits.first().copied().unwrap_or(1);
    let odd_bits =
        if matches!(first, 8 | 16) { bits.into_iter().find(|&bits| bits != first) } else { Some(first) };
    // SampleFormat 4 is "undefined", which the standard says to read as unsigned.
    let kind =
        match directory.integers(Tag::SampleFormat)?.into_iter().find(|format| !matches!(format, 1 | 4)) {
            None => "",
            Some(2) => " signed",
            Some(3) => " floating-point",
            Some(_) => " complex",
        };
    if odd_bits.is_some() || !kind.is_empty() {
        return Err(Error::unsupported(format!("{}-bit{kind} samples", odd_bits.unwrap_or(first))));
    }
    Ok(match first {
        8 => Depth::Eight,
        _ if directory.file.is_big_endian() => Depth::SixteenBig,
        _ => Depth::SixteenLittle,
    })
}

fn check_layout(directory: &Directory, warnings: &mut Vec<String>) -> Result<()> {
    // Annotations are drawn on what OpenSlide shows, and it does not turn the picture.
    if let Some(value) = directory.integer(Tag::Orientation)?.filter(|&value| value > 1) {
        warnings
            .push(format!("Orientation is {value}, but pixels are returned as stored, as OpenSlide does"));
    }
    for (tag, name, meaning) in
        [(Tag::FillOrder, "FillOrder", "reversed bits"), (IMAGE_DEPTH, "ImageDepth", "a volume")]
    {
        if let Some(value) = directory.integer(tag)?.filter(|&value| value > 1) {
            return Err(Error::unsupported(format!("{name} {value} ({meaning})")));
        }
    }
    Ok(())
}

fn photometric(
    directory: &Directory,
    compression: Compression,
    samples: u64,
    warnings: &mut Vec<String>,
) -> Result<ColourTag> {
    let Some(code) = directory.integer(Tag::PhotometricInterpretation)? else {
        // A JPEG stream is YCbCr unless something says otherwise, as an Aperio description can.
        let (colour, name) = if samples < 3 {
            (ColourTag::Grey, "grey")
        } else if compression == Compression::Jpeg
            && !directory.text(Tag::ImageDescription)?.contains("JPEG/RGB")
        {
            (ColourTag::YCbCr, "YCbCr")
        } else {
            (ColourTag::Rgb, "RGB")
        };
        warnings.push(format!("PhotometricInterpretation is missing; {name} is assumed"));
        return Ok(colour);
    };
    let name = match code {
        0 => return Ok(ColourTag::InvertedGrey),
        1 => return Ok(ColourTag::Grey),
        2 => return Ok(ColourTag::Rgb),
        6 => return Ok(ColourTag::YCbCr),
        3 => "palette colour",
        4 => "a transparency mask",
        5 => "CMYK colour",
        8..=10 => "Lab colour",
        _ => "an unknown colour space",
    };
    Err(Error::unsupported(format!("{name} (PhotometricInterpretation {code})")))
}

fn alpha(directory: &Directory, samples: u64, colours: u64) -> Result<Alpha> {
    match (samples.checked_sub(colours), directory.integer(Tag::ExtraSamples)?) {
        (None, _) => Err(Error::malformed(format!(
            "SamplesPerPixel is {samples}, but the PhotometricInterpretation needs {colours}"
        ))),
        (Some(0), _) => Ok(Alpha::None),
        (Some(1), Some(1)) => Ok(Alpha::Premultiplied),
        (Some(1), Some(2)) => Ok(Alpha::Straight),
        _ => Err(Error::unsupported(format!(
            "a multi-channel (fluorescence or multiplex) image: {samples} samples a pixel that are not grey or RGB with one declared alpha"
        ))),
    }
}

/// Only full-range BT.601 with no subsampling can be read without a stream header's help.
fn refuse_unusual_ycbcr(directory: &Directory) -> Result<()> {
    // A missing tag means 2 x 2.
    if directory.integers(Tag::ChromaSubsampling)? != [1, 1] {
        return Err(Error::unsupported("subsampled YCbCr outside an interleaved JPEG or JPEG 2000 stream"));
    }
    let expected: [(_, _, &[f64]); 2] = [
        (YCBCR_COEFFICIENTS, "YCbCrCoefficients other than BT.601's", &[0.299, 0.587, 0.114]),
        (REFERENCE_BLACK_WHITE, "YCbCr that is not full-range", &[0.0, 255.0, 128.0, 255.0, 128.0, 255.0]),
    ];
    for (tag, what, usual) in expected {
        if !directory.reals(tag)?.iter().zip(usual).all(|(value, usual)| (value - usual).abs() < 1e-3) {
            return Err(Error::unsupported(what));
        }
    }
    Ok(())
}

fn jpeg_tables(directory: &Directory, warnings: &mut Vec<String>) -> Result<Vec<u8>> {
    let mut tables = directory.bytes(Tag::JPEGTables)?;
    // libtiff reserves the tag with zeros before it knows the tables.
    tables.truncate(tables.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    if tables.is_empty() {
        if directory.has(Tag::JPEGTables) {
            warnings.push("JPEGTables is empty; each tile must carry its own tables".to_owned());
        }
    } else if !(tables.starts_with(&[0xFF, 0xD8]) && tables.ends_with(&[0xFF, 0xD9])) {
        return Err(Error::malformed("JPEGTables does not run from a start marker to an end marker"));
    }
    Ok(tables)
}
