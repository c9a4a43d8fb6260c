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
        [("format", "philips"), ("codec", "jpeg-xl"), ("route", "dicom-cuda"), ("decoder", "newer")]
    {
        let mut elsewhere = rule("native", "accept", None);
        elsewhere[key] = other.into();
        assert!(choice(&path, under([elsewhere])).1.ends_with("is missing"), "{key}");
    }
    let named = Reader::new(under([]).decoder(DecoderName::Native)).open(&path).unwrap_err();
    assert_eq!(named.kind(), ErrorKind::RuledOut);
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
