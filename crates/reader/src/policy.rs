//! The verdicts of trials, as `slidegate decide` writes them, and what they allow.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use slidegate_core::{Codec, DecoderName, Error, ErrorKind, Result, RouteName};

use crate::Options;

/// The newest version of the file.
const SCHEMA: u32 = 1;

/// This project's own verdicts, which guide the choice when the caller brings none.
static BUILT_IN: LazyLock<Policy> = LazyLock::new(|| {
    Policy::parse(include_str!("../../../ADRs/policy.json")).expect("the project's own policy is valid")
});

/// Names are kept as text, so that a file which also covers a newer route or codec still opens.
#[derive(Debug, Deserialize)]
struct Rule {
    format: String,
    codec: String,
    route: String,
    decoder: Option<String>,
    verdict: String,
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

impl Rule {
    fn is_about(&self, codec: Option<Codec>, decoder: Option<DecoderName>) -> bool {
        codec.is_some_and(|codec| self.codec == codec.as_str())
            && decoder.is_none_or(|decoder| self.decoder.as_deref() == Some(decoder.as_str()))
    }
}

impl Policy {
    /// Reads a policy file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::read_to_string(path).map_err(|cause| Error::io("cannot read the policy", cause));
        text.and_then(|text| Self::parse(&text)).map_err(|error| error.context(path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        #[derive(Deserialize)]
        struct File {
            routes: Vec<Rule>,
        }
        let text = text.trim_start_matches('\u{feff}');
        let bad = |cause| Error::malformed(format!("this is not a policy from `slidegate decide`: {cause}"));
        match serde_json::from_str(text).map_err(bad)? {
            Version { schema: ..=SCHEMA } => {
                Ok(Self(serde_json::from_str::<File>(text).map_err(bad)?.routes.into()))
            }
            Version { schema } => Err(Error::unsupported(format!(
                "a policy of version {schema}; this release reads up to {SCHEMA}"
            ))),
        }
    }

    fn rule(&self, candidate: Candidate<'_>) -> Option<&Rule> {
        let Candidate { format, codec, route, decoder } = candidate;
        let rules = self.0.iter().filter(|rule| rule.format == format && rule.route == route.as_str());
        let rules = rules.filter(|rule| rule.is_about(codec, decoder));
        rules.max_by_key(|rule| (rule.verdict == "accept", rule.verdict == "keep-cpu"))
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
    let verdict = rule.map(|rule| rule.verdict.as_str());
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
    let (Some(batch), None) = (options.batch, options.route) else { return Ok(()) };
    // Without a break-even of its own, a candidate would take every batch that a measured one has lost.
    let own = rule.and_then(|rule| rule.break_even_batch);
    let borrowed =
        |decoder| policy.accepted(candidate.codec, decoder).filter_map(|rule| rule.break_even_batch).max();
    match own.or_else(|| borrowed(candidate.decoder)).or_else(|| borrowed(None)) {
        Some(least) if batch < least => {
            let what =
                if own.is_some() { format!("{format} {codec} it") } else { format!("{codec} the GPU") };
            refuse(format!(
                "on {what} was measured to beat the CPU from batches of {least}, and the batch size is {batch}; name the route to use it anyway"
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
            format: format.into(),
            codec: codec.into(),
            route: "tiff-cuda".into(),
            decoder: Some(decoder.into()),
            verdict: verdict.into(),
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
    fn a_batch_below_the_break_even_goes_to_no_unmeasured_decoder_or_format() {
        let batch = |size| Options::default().batch(size);
        for format in ["aperio", "philips"] {
            assert_eq!(first(&batch(7), format, Codec::Jpeg2000), None);
            assert_eq!(first(&batch(8), format, Codec::Jpeg2000), Some(Native));
            assert_eq!(first(&batch(7).route(RouteName::TiffCuda), format, Codec::Jpeg2000), Some(Native));
            assert_eq!(first(&batch(1), format, Codec::Jpeg), Some(Native));
        }
    }
}
