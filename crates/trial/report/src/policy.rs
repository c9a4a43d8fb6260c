//! The policy file: one verdict for each format, codec, route and decoder, and one reader for each format and codec.

use std::collections::BTreeMap;

use serde::Serialize;
use slidegate_core::Codec;
use slidegate_evidence::{Recommendation, Ruling, Verdict, deployment_rank};

/// The version of `policy.json`.
const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Rule<'a> {
    pub format: &'a str,
    pub codec: Codec,
    route: &'a str,
    decoder: Option<&'a str>,
    pub verdict: Ruling,
    pub provisional: bool,
    break_even_batch: Option<usize>,
    experiments: Vec<&'a str>,
}

/// Where experiments differ, `keep-cpu` outweighs `accept`, and either outweighs `undecided`.
pub fn rules<'a>(verdicts: impl Iterator<Item = (&'a str, &'a Verdict)>) -> Vec<Rule<'a>> {
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (experiment, verdict) in verdicts {
        let key =
            (verdict.format.as_str(), verdict.codec, verdict.route.as_str(), verdict.decoder.as_deref());
        all.entry(key).or_default().push((experiment, verdict));
    }
    let mut rules = Vec::new();
    for ((format, codec, route, decoder), given) in all {
        let is_given = |ruling: &Ruling| given.iter().any(|(_, verdict)| verdict.verdict == *ruling);
        let ruling =
            [Ruling::KeepCpu, Ruling::Accept].into_iter().find(is_given).unwrap_or(Ruling::Undecided);
        let (mut experiments, agreeing): (Vec<_>, Vec<&Verdict>) =
            given.into_iter().filter(|(_, verdict)| verdict.verdict == ruling).unzip();
        experiments.sort_unstable();
        experiments.dedup();
        let timed = agreeing.iter().filter(|verdict| verdict.decode.is_some());
        let batches: Option<Vec<_>> = timed.map(|verdict| verdict.break_even_batch).collect();
        rules.push(Rule {
            format,
            codec,
            route,
            decoder,
            verdict: ruling,
            provisional: agreeing.iter().all(|verdict| verdict.provisional),
            break_even_batch: batches.and_then(|batches| batches.into_iter().max()),
            experiments,
        });
    }
    rules
}

/// The reader that automatic selection is to take.
#[derive(Serialize)]
pub struct Choice<'a> {
    format: &'a str,
    codec: Codec,
    route: &'a str,
    decoder: Option<&'a str>,
}

/// Where experiments differ, the reader that is simplest to deploy stands. One that `rules` keep off never does.
pub fn choices<'a>(
    recommendations: impl IntoIterator<Item = &'a Recommendation>,
    rules: &[Rule],
) -> Vec<Choice<'a>> {
    let mut choices = Vec::new();
    for Recommendation { format, codec, route, decoder, .. } in recommendations {
        // Only OpenSlide reads a slide with no codec, and a cohort of several formats is no kind of slide.
        let (Some(codec), Some(route), false) = (*codec, route, format.contains('+')) else { continue };
        let key = (format.as_str(), codec, route.as_str(), decoder.as_deref());
        let keeps_it_off = |rule: &Rule| {
            (rule.format, rule.codec, rule.route, rule.decoder) == key && rule.verdict == Ruling::KeepCpu
        };
        if !rules.iter().any(keeps_it_off) {
            choices.push(Choice { format, codec, route, decoder: decoder.as_deref() });
        }
    }
    choices
        .sort_by_key(|choice| (choice.format, choice.codec, deployment_rank(choice.route, choice.decoder)));
    choices.dedup_by_key(|choice| (choice.format, choice.codec));
    choices
}

pub fn file(rules: &[Rule], recommendations: &[Choice]) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Policy<'a> {
        schema: u32,
        routes: &'a [Rule<'a>],
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        recommendations: &'a [Choice<'a>],
    }
    Ok(serde_json::to_string_pretty(&Policy { schema: SCHEMA, routes: rules, recommendations })? + "\n")
}
