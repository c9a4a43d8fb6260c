//! The verdicts of trials, as `slidegate decide` writes them, and what they allow.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde::de::IgnoredAny;
use slidegate_core::{Codec, DecoderName, Error, ErrorClass, ErrorKind, Result, RouteName};

use crate::Options;

/// The newest version of the file.
const SCHEMA: u32 = 1;

/// This project's own verdicts, which guide the choice when the caller brings none.
static BUILT_IN: LazyLock<Policy> = LazyLock::new(|| {
    Policy::parse(include_str!("../../../ADRs/policy.json")).expect("the project's own policy is valid")
});

/// The formats that our containers read, which are those that a trial can give a verdict on.
const FORMATS: [&str; 8] =
    ["aperio", "dicom", "generic-tiff", "image", "motic", "ome-tiff", "philips", "qptiff"];

/// From the weakest to the one that outweighs the others.
const VERDICTS: [&str; 3] = ["undecided", "accept", "keep-cpu"];

/// A rule as the file spells it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredRule {
    format: String,
    codec: String,
    route: String,
    decoder: Option<String>,
    verdict: String,
    break_even_batch: Option<usize>,
    #[serde(default, rename = "provisional")]
    _provisional: IgnoredAny,
    #[serde(default, rename = "experiments")]
    _experiments: IgnoredAny,
}

#[derive(Debug)]
struct Rule {
    format: &'static str,
    codec: Codec,
    route: RouteName,
    decoder: Option<DecoderName>,
    verdict: &'static str,
    break_even_batch: Option<usize>,
}

/// Which GPU routes a team's trials have accepted: the `policy.json` that `slidegate decide` writes.
#[derive(Clone, Debug)]
pub struct Policy(Arc<[Rule]>);

/// A CUDA route that could read a level.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub format: &'a str,
    pub codec: Option<Codec>,
    pub route: RouteName,
    /// `None` if the tiles need no decoder.
    pub decoder: Option<DecoderName>,
}

fn one_of(noun: &str, given: &str, known: &[&'static str]) -> Result<&'static str> {
    let found = known.iter().copied().find(|name| name.eq_ignore_ascii_case(given.trim()));
    found.ok_or_else(|| {
        Error::request(format!("there is no {noun} `{given}`; choose from {}", known.join(", ")))
    })
}

impl Rule {
    /// Refuses a rule that could never apply, since that would silently keep every slide on the CPU.
    fn check(stored: &StoredRule) -> Result<Self> {
        let rule = Self {
            format: one_of("format", &stored.format, &FORMATS)?,
            codec: stored.codec.trim().parse()?,
            route: stored.route.trim().parse()?,
            decoder: stored.decoder.as_deref().map(|name| name.trim().parse()).transpose()?,
            verdict: one_of("verdict", &stored.verdict, &VERDICTS)?,
            break_even_batch: stored.break_even_batch,
        };
        if !rule.route.is_cuda() {
            return Err(Error::request(format!(
                "a policy decides on the CUDA routes, not on {}",
                rule.route
            )));
        }
        if rule.decoder.is_none() && matches!(rule.codec, Codec::Jpeg | Codec::Jpeg2000 | Codec::Htj2k) {
            return Err(Error::request(format!("a rule for {} must name its decoder", rule.codec)));
        }
        Ok(rule)
    }

    fn is_about(&self, codec: Option<Codec>, decoder: Option<DecoderName>) -> bool {
        codec == Some(self.codec) && (decoder.is_none() || decoder == self.decoder)
    }
}

impl Policy {
    /// Reads a policy file. A name or a key that this release does not know is an error.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|cause| Error::io("cannot read the policy", cause));
        // No slide is at fault, so this must not pass for bad data, which callers may skip.
        let parse = |text: String| Self::parse(&text).map_err(|error| error.with_class(ErrorClass::Caller));
        text.and_then(parse).map_err(|error| error.context(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        #[derive(Deserialize)]
        struct File {
            routes: Vec<StoredRule>,
        }
        let text = text.trim_start_matches('\u{feff}');
        let bad = |cause| Error::malformed(format!("this is not a policy from `slidegate decide`: {cause}"));
        match serde_json::from_str(text).map_err(bad)? {
            Version { schema: ..=SCHEMA } => {
                let mut rules = Vec::new();
                for (number, stored) in (1..).zip(serde_json::from_str::<File>(text).map_err(bad)?.routes) {
                    rules.push(
                        Rule::check(&stored)
                            .map_err(|why| Error::malformed(format!("rule {number}: {why}")))?,
                    );
                }
                Ok(Self(rules.into()))
            }
            Version { schema } => Err(Error::unsupported(format!(
                "a policy of version {schema}; this release reads up to {SCHEMA}"
            ))),
        }
    }

    fn rule(&self, candidate: Candidate<'_>) -> Option<&Rule> {
        let Candidate { format, codec, route, decoder } = candidate;
        let rules = self.0.iter().filter(|rule| rule.format == format && rule.route == route);
        let rules = rules.filter(|rule| rule.is_about(codec, decoder));
        rules.max_by_key(|rule| VERDICTS.iter().position(|verdict| *verdict == rule.verdict))
    }

    /// The rules that accept `decoder`, or any decoder, on `codec` in any format.
    fn accepted(&self, codec: Option<Codec>, decoder: Option<DecoderName>) -> impl Iterator<Item = &Rule> {
        self.0.iter().filter(move |rule| rule.is_about(codec, decoder) && rule.verdict == "accept")
    }
}

/// Refuses a candidate that the evidence speaks against.
pub(crate) fn allow(options: &Options, candidate: Candidate<'_>) -> Result<()> {
    allow_by(&BUILT_IN, options, candidate)
}

fn allow_by(built_in: &Policy, options: &Options, candidate: Candidate<'_>) -> Result<()> {
    let refuse = |why: String| Err(Error::new(ErrorKind::RuledOut, why));
    let codec = candidate.codec.map_or("an unknown codec", Codec::as_str);
    let (format, policy) = (candidate.format, options.policy.as_ref().unwrap_or(built_in));
    let rule = policy.rule(candidate);
    let verdict = rule.map(|rule| rule.verdict);
    if options.policy.is_some() && verdict != Some("accept") {
        return refuse(format!(
            "the policy's verdict for {format} {codec} is {}",
            verdict.unwrap_or("missing")
        ));
    }
    if options.decoder.is_some() {
        return Ok(());
    }
    let native = candidate.decoder == Some(DecoderName::Native);
    let name_it = format!("name the {} to use it anyway", if native { "decoder" } else { "route" });
    if native && policy.accepted(candidate.codec, candidate.decoder).next().is_none() {
        return refuse(format!("no trial has accepted `native` on {codec}; name the decoder to use it"));
    }
    if verdict == Some("keep-cpu") && (native || options.route.is_none()) {
        return refuse(format!("the trials' verdict for {format} {codec} is keep-cpu; {name_it}"));
    }
    if options.route.is_some() {
        return Ok(());
    }
    // With nothing to decode, the GPU has no work to win back the time of its copies.
    if candidate.codec == Some(Codec::Uncompressed) && verdict != Some("accept") {
        return refuse(format!("no trial has accepted it on uncompressed {format} tiles; {name_it}"));
    }
    let Some(batch) = options.batch else { return Ok(()) };
    // Without a break-even of its own, a decoder would take every batch that the format's other one has lost.
    let own = rule.and_then(|rule| rule.break_even_batch);
    let same_format = policy.accepted(candidate.codec, None).filter(|rule| rule.format == format);
    match own.or_else(|| same_format.filter_map(|rule| rule.break_even_batch).max()) {
        Some(least) if batch < least => {
            let who = if own.is_some() { "it" } else { "the GPU" };
            refuse(format!(
                "on {format} {codec} {who} was measured to beat the CPU from batches of {least}, and the batch size is {batch}; name the route to use it anyway"
            ))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use DecoderName::{Native, NvImageCodec};

    use super::*;

    /// The first decoder that is allowed, under evidence of each kind.
    fn first(options: &Options, format: &str, codec: Codec) -> Option<DecoderName> {
        let rules = [
            ("aperio", "jpeg", "native", "accept", Some(1)),
            ("aperio", "jpeg", "nvimgcodec", "accept", Some(32)),
            ("ome-tiff", "jpeg", "native", "keep-cpu", Some(1)),
            ("ome-tiff", "jpeg", "nvimgcodec", "accept", Some(32)),
            ("aperio", "jpeg2000", "native", "accept", Some(8)),
            ("aperio", "jpeg2000", "nvimgcodec", "undecided", None),
            ("aperio", "htj2k", "native", "keep-cpu", None),
            ("aperio", "htj2k", "nvimgcodec", "keep-cpu", Some(32)),
        ];
        let rules = rules.map(|(format, codec, decoder, verdict, break_even_batch)| Rule {
            format,
            codec: codec.parse().unwrap(),
            route: RouteName::TiffCuda,
            decoder: decoder.parse().ok(),
            verdict,
            break_even_batch,
        });
        let built_in = Policy(rules.into());
        let decoders = options.decoder.map_or(vec![Native, NvImageCodec], |only| vec![only]);
        decoders.into_iter().find(|&decoder| {
            let candidate =
                Candidate { format, codec: Some(codec), route: RouteName::TiffCuda, decoder: Some(decoder) };
            allow_by(&built_in, options, candidate).is_ok()
        })
    }

    #[test]
    fn native_is_taken_on_a_codec_on_which_it_was_accepted_or_by_name() {
        let plain = Options::default();
        assert_eq!(["aperio", "philips"].map(|format| first(&plain, format, Codec::Jpeg)), [Some(Native); 2]);
        assert_eq!(first(&plain, "philips", Codec::Htj2k), Some(NvImageCodec));
        assert_eq!(first(&plain.decoder(Native), "aperio", Codec::Htj2k), Some(Native));
    }

    #[test]
    fn what_was_kept_off_is_taken_only_by_name() {
        let (plain, named) = (Options::default, Options::default().route(RouteName::TiffCuda));
        for options in [plain(), plain().batch(128)] {
            assert_eq!(first(&options, "aperio", Codec::Htj2k), None);
            assert_eq!(first(&options, "ome-tiff", Codec::Jpeg), Some(NvImageCodec));
        }
        assert_eq!(first(&named, "aperio", Codec::Htj2k), Some(NvImageCodec));
        assert_eq!(first(&named, "ome-tiff", Codec::Jpeg), Some(NvImageCodec));
    }

    #[test]
    fn a_break_even_holds_for_every_decoder_of_its_own_format_and_no_other() {
        let batch = |size| Options::default().batch(size);
        assert_eq!(first(&batch(7), "aperio", Codec::Jpeg2000), None);
        assert_eq!(first(&batch(8), "aperio", Codec::Jpeg2000), Some(Native));
        assert_eq!(first(&batch(7).route(RouteName::TiffCuda), "aperio", Codec::Jpeg2000), Some(Native));
        assert_eq!(first(&batch(7), "philips", Codec::Jpeg2000), Some(Native));
    }
}
