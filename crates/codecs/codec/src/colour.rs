//! The one decision about what decoded components mean. Container tags lie, so the stream is asked first.

use slidegate_core::{ColourTag, Error, Result};

/// What the decoded colour components are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    /// Red, green and blue.
    Rgb,
    /// Full-range BT.601, still to be converted.
    YCbCr,
    /// One component, with 0 black.
    Grey,
    /// One component, with 0 white.
    InvertedGrey,
}

/// What a stream's header says about its colour, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    OneComponent,
    /// JPEG 2000's own colour transform, which the decoder undoes.
    ColourTransform,
    SubsampledChroma,
    /// JPEG's Adobe marker with transform 0, or components named R, G and B.
    MarkedRgb,
    /// JPEG's JFIF marker, its Adobe marker with transform 1, or a JP2 box that says sYCC.
    MarkedYCbCr,
    /// JPEG's JFIF marker on components that share one quantisation table, as Aperio's RGB ones do. Export
    /// tools add the marker to such tiles without converting them.
    JfifWithOneTable,
    /// A JPEG with no marker, whose components are 1, 2 and 3, with one table for the first and one for the others.
    LumaAndChromaTables,
    Nothing,
}

/// Why a stream under an RGB tag holds YCbCr, if libvips wrote it. libvips converts before it turns JPEG 2000's
/// colour transform on, and version 8.15.0 tags its JPEG as RGB from Q 90 up.
pub(crate) fn sign_of_libvips(evidence: Evidence) -> Option<&'static str> {
    match evidence {
        Evidence::ColourTransform => {
            Some("the form that libvips writes, with YCbCr under the colour transform")
        }
        Evidence::LumaAndChromaTables => Some("luma and chroma tables, as libvips 8.15.0 writes YCbCr"),
        _ => None,
    }
}

/// The meaning of the components, and the evidence that overruled the tag, if any did.
pub(crate) fn decide(evidence: Evidence, tag: ColourTag) -> Result<(Colour, Option<&'static str>)> {
    use ColourTag::{Grey, Ict, InvertedGrey, Rct, Rgb, YCbCr};
    Ok(match (evidence, tag) {
        (Evidence::OneComponent, Grey) => (Colour::Grey, None),
        (Evidence::OneComponent, InvertedGrey) => (Colour::InvertedGrey, None),
        (Evidence::OneComponent, _) => (Colour::Grey, Some("one component")),
        // TIFF has no tag for the transform, so plain RGB is the honest tag there.
        (Evidence::ColourTransform, Rgb | Ict | Rct) => (Colour::Rgb, None),
        (Evidence::ColourTransform, _) => (Colour::Rgb, Some("its colour transform on")),
        (Evidence::LumaAndChromaTables, _) => return decide(Evidence::Nothing, tag),
        (Evidence::JfifWithOneTable, Rgb) => (Colour::Rgb, None),
        (Evidence::JfifWithOneTable, _) => return decide(Evidence::MarkedYCbCr, tag),
        (Evidence::SubsampledChroma | Evidence::MarkedYCbCr | Evidence::Nothing, YCbCr) => {
            (Colour::YCbCr, None)
        }
        // Aperio 33003 tiles copied into DICOM: OpenSlide takes their YCbCr for RGB (its issue 772).
        (Evidence::SubsampledChroma, _) => (Colour::YCbCr, Some("subsampled chroma and no colour transform")),
        (Evidence::MarkedYCbCr, _) => (Colour::YCbCr, Some("a marker that says YCbCr")),
        (Evidence::MarkedRgb | Evidence::Nothing, Rgb) => (Colour::Rgb, None),
        (Evidence::MarkedRgb, _) => (Colour::Rgb, Some("a marker that says RGB")),
        (Evidence::Nothing, Ict) => (Colour::YCbCr, Some("no colour transform")),
        (Evidence::Nothing, Rct | Grey | InvertedGrey) => {
            return Err(Error::unsupported(format!(
                "three components tagged {}, in a stream that does not say what they are",
                tag_name(tag)
            )));
        }
    })
}

pub(crate) fn tag_name(tag: ColourTag) -> &'static str {
    match tag {
        ColourTag::Rgb => "RGB",
        ColourTag::YCbCr => "YCbCr",
        ColourTag::Ict => "YBR_ICT",
        ColourTag::Rct => "YBR_RCT",
        ColourTag::Grey | ColourTag::InvertedGrey => "grey",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_overrules_the_tag_and_says_so() {
        let cases = [
            (Evidence::ColourTransform, ColourTag::Ict, Colour::Rgb, false),
            (Evidence::ColourTransform, ColourTag::YCbCr, Colour::Rgb, true),
            (Evidence::SubsampledChroma, ColourTag::YCbCr, Colour::YCbCr, false),
            (Evidence::SubsampledChroma, ColourTag::Ict, Colour::YCbCr, true),
            (Evidence::SubsampledChroma, ColourTag::Rgb, Colour::YCbCr, true),
            (Evidence::MarkedRgb, ColourTag::YCbCr, Colour::Rgb, true),
            (Evidence::MarkedYCbCr, ColourTag::Rgb, Colour::YCbCr, true),
            (Evidence::JfifWithOneTable, ColourTag::Rgb, Colour::Rgb, false),
            (Evidence::JfifWithOneTable, ColourTag::YCbCr, Colour::YCbCr, false),
            (Evidence::Nothing, ColourTag::Rgb, Colour::Rgb, false),
            (Evidence::Nothing, ColourTag::YCbCr, Colour::YCbCr, false),
            (Evidence::Nothing, ColourTag::Ict, Colour::YCbCr, true),
            (Evidence::OneComponent, ColourTag::Rgb, Colour::Grey, true),
        ];
        for (evidence, tag, colour, overruled) in cases {
            let (decided, why) = decide(evidence, tag).unwrap();
            assert_eq!((decided, why.is_some()), (colour, overruled), "{evidence:?} tagged {tag:?}");
        }
    }

    #[test]
    fn components_that_nothing_explains_are_refused() {
        assert!(decide(Evidence::Nothing, ColourTag::Rct).unwrap_err().to_string().contains("YBR_RCT"));
    }
}
