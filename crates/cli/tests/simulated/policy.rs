//! How a policy, a batch size and a decoder's limits decide the route.

use std::path::Path;

use serde_json::{Value, json};
use slidegate::{DecoderName, ErrorKind, Options, Policy, Reader, Region, RouteName};

use crate::common::{self, device_checks as checks, fixture};

const SLIDE: &str = "svs-gt450";

fn rule(decoder: &str, verdict: &str, break_even: Option<usize>) -> Value {
    json!({
        "format": "aperio", "codec": "jpeg", "route": "tiff-cuda", "decoder": decoder,
        "verdict": verdict, "break_even_batch": break_even,
    })
}

fn under(rules: impl IntoIterator<Item = Value>) -> Options {
    slidegate_simulator::load_driver();
    Options::default().gpu(0).policy(common::policy(rules))
}

/// The decoder that is chosen, and what was said against `native`.
fn choice(path: &Path, options: Options) -> (Option<DecoderName>, String) {
    let slide = checks::agrees_with_the_cpu(&Reader::new(options), path);
    let selection = slide.selection(0).unwrap();
    assert_eq!(selection.route == RouteName::PinnedCpu, selection.decoder.is_none());
    let against = selection.rejected.iter().filter(|rejection| rejection.candidate() == "tiff-cuda/native");
    (selection.decoder, against.map(|rejection| rejection.reason.to_string()).collect())
}

#[test]
fn only_what_the_policy_accepts_is_used() {
    let path = fixture(SLIDE).path;
    assert_eq!(
        choice(&path, under([rule("native", "accept", None)])),
        (Some(DecoderName::Native), String::new())
    );
    for verdict in ["keep-cpu", "undecided"] {
        let why = format!("the policy's verdict for aperio jpeg is {verdict}");
        assert_eq!(choice(&path, under([rule("native", verdict, Some(1))])), (None, why));
    }
    for (key, other) in
        [("format", "philips"), ("codec", "htj2k"), ("route", "dicom-cuda"), ("decoder", "nvimgcodec")]
    {
        let mut elsewhere = rule("native", "accept", None);
        elsewhere[key] = other.into();
        assert!(choice(&path, under([elsewhere])).1.ends_with("is missing"), "{key}");
    }
    let named = Reader::new(under([]).decoder(DecoderName::Native)).open(&path).unwrap_err();
    assert_eq!(named.kind(), ErrorKind::RuledOut);
}

#[test]
fn automatic_selection_follows_the_recommendation_unless_a_route_is_named() {
    slidegate_simulator::load_driver();
    let (path, file) = (fixture(SLIDE).path, tempfile::NamedTempFile::new().unwrap());
    let load = |rules: &[Value], route: &str, decoder: Option<&str>| {
        let recommended = json!({"format": "aperio", "codec": "jpeg", "route": route, "decoder": decoder});
        std::fs::write(
            &file,
            json!({"schema": 1, "routes": rules, "recommendations": [recommended]}).to_string(),
        )
        .unwrap();
        Policy::load(&file).map(|policy| Options::default().gpu(0).policy(policy))
    };
    let (accepted, native) = ([rule("native", "accept", None)], Some(DecoderName::Native));
    assert_eq!(choice(&path, load(&[], "tiff-cuda", Some("native")).unwrap()).0, native);
    let on_cpu = load(&accepted, "pinned-cpu", None).unwrap();
    assert_eq!(
        choice(&path, on_cpu.clone()),
        (None, "the trials recommend pinned-cpu for aperio jpeg".to_owned())
    );
    assert_eq!(choice(&path, on_cpu.route(RouteName::TiffCuda)).0, native);
    let kept_off = load(&[rule("native", "keep-cpu", None)], "tiff-cuda", Some("native")).unwrap();
    assert_eq!(choice(&path, kept_off).0, None);
    let error = load(&[], "pinned-cpu", Some("native")).unwrap_err().to_string();
    assert!(error.contains("recommendation 1: pinned-cpu takes no decoder"), "{error}");
}

#[test]
fn a_batch_below_the_break_even_takes_the_cpu_unless_the_route_is_named() {
    let (path, options) = (fixture(SLIDE).path, || under([rule("native", "accept", Some(32))]));
    let (decoder, why) = choice(&path, options().batch(31));
    assert!(decoder.is_none() && why.contains("from batches of 32, and the batch size is 31"), "{why}");
    for options in [options().batch(32), options().batch(1).route(RouteName::TiffCuda)] {
        assert_eq!(choice(&path, options).0, Some(DecoderName::Native));
    }
}

#[test]
fn one_tile_that_native_does_not_support_is_decoded_on_the_cpu_and_counted_so() {
    let (file, regions) =
        (checks::edited(SLIDE, 1, checks::unusual_scan), [Region::new(0, 100, 100, 300, 300)]);
    let batch =
        common::open(file.path(), under([rule("native", "accept", None)])).read_device(&regions).unwrap();
    let tiles = batch.outcome.stats.tiles;
    assert_eq!((tiles.cpu, tiles.gpu), (1, 15));
    let right = common::open(&fixture(SLIDE).path, Options::default()).read(&regions).unwrap().pixels;
    assert!(batch.pixels.to_vec().unwrap() == right);
}

#[test]
fn a_bad_policy_file_is_named_with_its_fault() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |text: &str| std::fs::write(&file, text).map(|()| Policy::load(&file)).unwrap();
    load("\u{feff}{\"schema\": 1,\r\n\"routes\": []}").unwrap();
    for (text, words) in
        [("", "not a policy"), (r#"{"schema": 1}"#, "`routes`"), (r#"{"schema": 2}"#, "version 2")]
    {
        let error = load(text).unwrap_err().to_string();
        assert!(error.contains(words) && error.starts_with(file.path().to_str().unwrap()), "{error}");
    }
}

#[test]
fn a_rule_that_could_never_apply_is_refused_and_letter_case_changes_nothing() {
    for (key, value, words) in [
        ("format", json!("apreio"), "rule 2: there is no format `apreio`"),
        ("codec", json!("jpg"), "rule 2: there is no codec `jpg`"),
        ("route", json!("tif-cuda"), "rule 2: there is no route `tif-cuda`"),
        ("route", json!("pinned-cpu"), "rule 2: a policy decides on the CUDA routes"),
        ("decoder", json!("naive"), "rule 2: there is no decoder `naive`"),
        ("decoder", Value::Null, "rule 2: a rule for jpeg must name its decoder"),
        ("verdict", json!("accepted"), "rule 2: there is no verdict `accepted`"),
        ("break_even", json!(8), "unknown field `break_even`"),
    ] {
        let mut misspelt = rule("native", "accept", None);
        misspelt[key] = value;
        let error =
            Policy::load(common::policy_file([rule("native", "accept", None), misspelt])).unwrap_err();
        assert!(error.to_string().contains(words) && !error.is_bad_data(), "{error}");
    }
    assert_eq!(
        choice(&fixture(SLIDE).path, under([rule("Native", "ACCEPT", None)])).0,
        Some(DecoderName::Native)
    );
}

#[test]
fn a_policy_may_name_every_format_that_our_containers_read() {
    common::need(slidegate_libraries::Group::OpenSlide);
    for entry in common::readable() {
        let slide = common::open(&fixture(&entry.name).path, Options::default());
        if slide.selection(0).unwrap().codec.is_some() {
            let mut rule = rule("native", "accept", None);
            rule["format"] = slide.info().format.clone().into();
            Policy::load(common::policy_file([rule])).unwrap();
        }
    }
}

#[test]
fn uncompressed_tiles_take_the_cpu_unless_the_route_is_named_or_accepted() {
    slidegate_simulator::load_driver();
    let route =
        |options| common::open(&fixture("tiff-uncompressed").path, options).selection(0).unwrap().route;
    assert_eq!(route(Options::default().gpu(0)), RouteName::PinnedCpu);
    assert_eq!(route(Options::default().gpu(0).route(RouteName::TiffCuda)), RouteName::TiffCuda);
    let accepted =
        json!({"format": "generic-tiff", "codec": "uncompressed", "route": "tiff-cuda", "verdict": "accept"});
    assert_eq!(route(under([accepted])), RouteName::TiffCuda);
}
