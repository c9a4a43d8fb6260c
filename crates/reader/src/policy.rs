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
        rules.filter(|rule| rule.is_about(codec, decoder)).max_by_key(|rule| rule.verdict == "accept")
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
    let accepted =
        |rule: &Rule| rule.is_about(candidate.codec, candidate.decoder) && rule.verdict == "accept";
    if candidate.decoder == Some(DecoderName::Native)
        && options.decoder.is_none()
        && !policy.0.iter().any(accepted)
    {
        return refuse(format!("no trial has accepted `native` on {codec}; name the decoder to use it"));
    }
    let automatic = options.route.is_none() && options.decoder.is_none();
    let (Some(batch), Some(rule), true) = (options.batch, rule, automatic) else { return Ok(()) };
    let name_it = "name the route to use it anyway";
    match rule.break_even_batch {
        Some(least) if batch < least => refuse(format!(
            "on {format} {codec} it was measured to beat the CPU from batches of {least}, and the batch size is {batch}; {name_it}"
        )),
        None if rule.verdict == "keep-cpu" => refuse(format!(
            "on {format} {codec} it beat the CPU at no batch size that was measured; {name_it}"
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_policy_of_its_own_a_reader_follows_the_built_in_evidence() {
        let rule = |codec, decoder, verdict| serde_json::json!({"format": "aperio", "codec": codec, "route": "tiff-cuda", "decoder": decoder, "verdict": verdict});
        let rules = [
            rule("jpeg", "native", "accept"),
            rule("htj2k", "native", "keep-cpu"),
            rule("jpeg", "nvimgcodec", "keep-cpu"),
        ];
        let built_in = Policy::parse(&serde_json::json!({"schema": 1, "routes": rules}).to_string()).unwrap();
        let allowed = |options: Options, format, codec, decoder| {
            let candidate =
                Candidate { format, codec: Some(codec), route: RouteName::TiffCuda, decoder: Some(decoder) };
            allow_by(&built_in, &options, candidate).is_ok()
        };
        let (plain, native, library) = (Options::default, DecoderName::Native, DecoderName::NvImageCodec);
        assert!(allowed(plain(), "philips", Codec::Jpeg, native));
        assert!(
            !allowed(plain(), "aperio", Codec::Htj2k, native)
                && !allowed(plain(), "aperio", Codec::Jpeg2000, native)
        );
        assert!(allowed(plain().decoder(native), "aperio", Codec::Jpeg2000, native));
        assert!(allowed(plain(), "aperio", Codec::Jpeg, library));
        assert!(!allowed(plain().batch(128), "aperio", Codec::Jpeg, library));
    }
}
