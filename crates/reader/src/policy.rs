//! The verdicts and recommendations of trials, as `slidegate decide` writes them, and what they allow.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use serde::Deserialize;
use serde::de::IgnoredAny;
use slidegate_core::{Codec, DecoderName, Error, ErrorClass, Result, RouteName};

/// The newest version of the file.
const SCHEMA: u32 = 1;

/// This project's own verdicts, which guide the choice when the caller brings none.
pub(crate) static BUILT_IN: LazyLock<Policy> = LazyLock::new(|| {
    Policy::parse(include_str!("../../../ADRs/policy.json")).expect("the project's own policy is valid")
});

/// The formats that our containers read, which are those that a trial can give a verdict on.
const FORMATS: [&str; 10] = [
    "aperio",
    "dicom",
    "generic-tiff",
    "hamamatsu",
    "image",
    "leica",
    "motic",
    "ome-tiff",
    "philips",
    "qptiff",
];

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
pub(crate) struct Rule {
    pub format: &'static str,
    pub codec: Codec,
    pub route: RouteName,
    pub decoder: Option<DecoderName>,
    pub verdict: &'static str,
    pub break_even_batch: Option<usize>,
}

/// A recommendation as the file spells it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredChoice {
    format: String,
    codec: String,
    route: String,
    decoder: Option<String>,
}

/// The reader that trials recommend for a format and codec.
#[derive(Debug)]
pub(crate) struct Choice {
    format: &'static str,
    codec: Codec,
    pub route: RouteName,
    pub decoder: Option<DecoderName>,
}

/// Which GPU routes a team's trials have accepted, and which readers they recommend: the `policy.json` that
/// `slidegate decide` or a trial on the team's own cohort writes.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) rules: Arc<[Rule]>,
    pub(crate) choices: Arc<[Choice]>,
}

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

    /// A rule that names no decoder, as one for LZW or Deflate may, is about any.
    fn is_about(&self, codec: Option<Codec>, decoder: Option<DecoderName>) -> bool {
        codec == Some(self.codec) && decoder.zip(self.decoder).is_none_or(|(asked, own)| asked == own)
    }
}

impl Choice {
    fn check(stored: &StoredChoice) -> Result<Self> {
        let choice = Self {
            format: one_of("format", &stored.format, &FORMATS)?,
            codec: stored.codec.trim().parse()?,
            route: stored.route.trim().parse()?,
            decoder: stored.decoder.as_deref().map(|name| name.trim().parse()).transpose()?,
        };
        if choice.decoder.is_some() && !choice.route.is_cuda() {
            return Err(Error::request(format!("{} takes no decoder", choice.route)));
        }
        Ok(choice)
    }

    pub fn is(&self, candidate: Candidate<'_>) -> bool {
        self.route == candidate.route && (candidate.decoder.is_none() || candidate.decoder == self.decoder)
    }
}

/// Each of the `stored` entries once it is checked. An error says which `noun` it is about.
fn check_all<S, T>(noun: &str, stored: &[S], check: fn(&S) -> Result<T>) -> Result<Arc<[T]>> {
    let numbered =
        |(number, entry)| check(entry).map_err(|why| Error::malformed(format!("{noun} {number}: {why}")));
    (1..).zip(stored).map(numbered).collect()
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

    pub(crate) fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            schema: u32,
        }
        #[derive(Deserialize)]
        struct File {
            routes: Vec<StoredRule>,
            #[serde(default)]
            recommendations: Vec<StoredChoice>,
        }
        let text = text.trim_start_matches('\u{feff}');
        let bad = |cause| Error::malformed(format!("this is not a policy from `slidegate decide`: {cause}"));
        match serde_json::from_str(text).map_err(bad)? {
            Version { schema: ..=SCHEMA } => {
                let file: File = serde_json::from_str(text).map_err(bad)?;
                Ok(Self {
                    rules: check_all("rule", &file.routes, Rule::check)?,
                    choices: check_all("recommendation", &file.recommendations, Choice::check)?,
                })
            }
            Version { schema } => Err(Error::unsupported(format!(
                "a policy of version {schema}; this release reads up to {SCHEMA}"
            ))),
        }
    }

    pub(crate) fn rule(&self, candidate: Candidate<'_>) -> Option<&Rule> {
        let Candidate { format, codec, route, decoder } = candidate;
        let rules = self.rules.iter().filter(|rule| rule.format == format && rule.route == route);
        let rules = rules.filter(|rule| rule.is_about(codec, decoder));
        rules.max_by_key(|rule| VERDICTS.iter().position(|verdict| *verdict == rule.verdict))
    }

    pub(crate) fn choice(&self, candidate: Candidate<'_>) -> Option<&Choice> {
        self.choices
            .iter()
            .find(|choice| choice.format == candidate.format && Some(choice.codec) == candidate.codec)
    }

    /// The rules that accept `decoder`, or any decoder, on `codec` in any format.
    pub(crate) fn accepted(
        &self,
        codec: Option<Codec>,
        decoder: Option<DecoderName>,
    ) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.is_about(codec, decoder) && rule.verdict == "accept")
    }
}
