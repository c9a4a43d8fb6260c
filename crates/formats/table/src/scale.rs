//! Tells a scale that was measured from one that a program made up, whoever read the slide.

use slidegate_core::{Mpp, SlideInfo};

/// The resolutions that editors and printers default to, in dots an inch.
const DOTS_AN_INCH: [f64; 15] =
    [72.0, 96.0, 100.0, 120.0, 144.0, 150.0, 180.0, 200.0, 240.0, 300.0, 350.0, 360.0, 400.0, 600.0, 1200.0];
/// Those that are also found under the wrong unit. The rest would be round scales, such as 25 or 50 microns.
const DOTS_A_CENTIMETRE: [f64; 6] = [72.0, 96.0, 144.0, 150.0, 300.0, 600.0];
/// Covers a resolution that was converted to whole dots a centimetre, as 300 to 118.
const ROUNDING: f64 = 0.004;

/// Scanners give about this over the objective's power: 0.5 microns at 20x.
const MICRONS_AT_1X: f64 = 10.0;
/// Cameras differ by a factor of two or so, and a copy that was reduced four times keeps its objective.
const MOST_DISAGREEMENT: f64 = 6.0;

fn editor_default(microns: f64) -> Option<String> {
    for (unit, unit_microns, defaults) in
        [("an inch", 25_400.0, &DOTS_AN_INCH[..]), ("a centimetre", 10_000.0, &DOTS_A_CENTIMETRE[..])]
    {
        if let Some(dots) =
            defaults.iter().find(|&dots| (unit_microns / microns / dots - 1.0).abs() < ROUNDING)
        {
            return Some(format!("it is {dots} dots {unit}, an image editor's default"));
        }
    }
    None
}

fn contradiction(microns: f64, info: &SlideInfo) -> Option<String> {
    let power = info.objective_power().filter(|&power| power > 0.0)?;
    let usual = MICRONS_AT_1X / power;
    // A DICOM series may be shared without its finest levels, and then says so.
    let reduced = info.properties.get("dicom.ImageType[3]").is_some_and(|value| value == "RESAMPLED");
    let disagrees = microns < usual / MOST_DISAGREEMENT || (microns > usual * MOST_DISAGREEMENT && !reduced);
    disagrees.then(|| format!("a {power}x objective gives about {usual:.2}"))
}

/// Why `stated` cannot be the scale of the slide that `info` describes, or `None` if it can.
pub fn why_false(stated: Mpp, info: &SlideInfo) -> Option<String> {
    let too_coarse = |microns: f64| {
        (microns > *Mpp::PLAUSIBLE.end()).then(|| "it is implausible for a microscope".to_owned())
    };
    [stated.x, stated.y].into_iter().find_map(|microns| {
        editor_default(microns).or_else(|| too_coarse(microns)).or_else(|| contradiction(microns, info))
    })
}

/// Makes a false scale unknown, with a warning that gives the stated value and the reason.
///
/// A scale that is finer than light can resolve stays, since an electron microscope's is true. It gets a warning,
/// and reads by scale do not use it.
pub fn drop_false_scale(info: &mut SlideInfo) {
    let Some(stated @ Mpp { x, y }) = info.mpp else { return };
    if let Some(why) = why_false(stated, info) {
        info.warnings.push(format!(
            "the stated MPP of {x:.4} x {y:.4} is not believed, so the scale is unknown: {why}"
        ));
        info.mpp = None;
        info.properties.retain(|name, _| !name.starts_with("openslide.mpp-"));
    } else if !stated.is_plausible() {
        info.warnings.push(format!(
            "the stated MPP of {x} x {y} is implausible; a read at a target MPP needs the true one"
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(microns: f64, power: &str) -> SlideInfo {
        let mut info = SlideInfo::new("any", Vec::new());
        info.mpp = Mpp::new(microns, microns);
        info.set_objective_power(power);
        drop_false_scale(&mut info);
        info
    }

    #[test]
    fn a_false_scale_is_unknown_and_the_warning_says_why() {
        for (microns, power, why) in [
            (25_400.0 / 72.0, "", "72 dots an inch"),
            (25_400.0 / 96.0, "", "96 dots an inch"),
            (25_400.0 / 300.0, "", "300 dots an inch"),
            (25_400.0 / 600.0, "", "600 dots an inch"),
            (10_000.0 / 118.0, "", "300 dots an inch"),
            (10_000.0 / 300.0, "", "300 dots a centimetre"),
            (1000.0, "", "implausible"),
            (22.5, "20", "a 20x objective gives about 0.50"),
            (2.5, "40", "a 40x objective"),
            (0.05, "20", "a 20x objective"),
        ] {
            let info = settled(microns, power);
            assert_eq!(info.mpp, None, "{microns}");
            let warning = &info.warnings[0];
            assert!(warning.contains(why) && warning.contains(&format!("{microns:.4}")), "{warning}");
        }
    }

    #[test]
    fn the_scales_of_scanners_and_of_reduced_copies_stay() {
        for (microns, power) in [
            (0.499, "20"),
            (0.194, "20"),
            (0.12, "40"),
            (2.01, "20"),
            (8.0, "1.25"),
            (28.969, ""),
            (50.0, "0"),
        ] {
            let info = settled(microns, power);
            assert_eq!((info.mpp, info.warnings.len()), (Mpp::new(microns, microns), 0), "{microns}");
        }
    }

    #[test]
    fn a_dicom_level_that_says_it_is_reduced_may_be_coarser_than_its_objective() {
        let (mut info, stated) = (settled(0.25, "40"), Mpp { x: 29.0, y: 29.0 });
        assert!(why_false(stated, &info).is_some());
        info.properties.insert("dicom.ImageType[3]".to_owned(), "RESAMPLED".to_owned());
        assert_eq!(why_false(stated, &info), None);
    }
}
