//! One verdict for each format, codec, route and decoder, over all the reports: the policy file.

use std::collections::BTreeMap;

use serde::Serialize;
use slidegate_core::Codec;
use slidegate_evidence::{Ruling, Verdict};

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
    let rules = all.into_iter().map(|((format, codec, route, decoder), mut verdicts)| {
        let given = |ruling: &Ruling| verdicts.iter().any(|one| one.1.verdict == *ruling);
        let verdict = [Ruling::KeepCpu, Ruling::Accept].into_iter().find(given).unwrap_or(Ruling::Undecided);
        verdicts.retain(|one| one.1.verdict == verdict);
        let timed = verdicts.iter().filter(|one| one.1.decode.is_some());
        let batches: Option<Vec<_>> = timed.map(|one| one.1.break_even_batch).collect();
        let mut experiments: Vec<_> = verdicts.iter().map(|one| one.0).collect();
        experiments.sort_unstable();
        experiments.dedup();
        Rule {
            format,
            codec,
            route,
            decoder,
            verdict,
            provisional: verdicts.iter().all(|one| one.1.provisional),
            break_even_batch: batches.and_then(|batches| batches.into_iter().max()),
            experiments,
        }
    });
    rules.collect()
}

pub fn file(rules: &[Rule]) -> serde_json::Result<String> {
    #[derive(Serialize)]
    struct Policy<'a> {
        schema: u32,
        routes: &'a [Rule<'a>],
    }
    Ok(serde_json::to_string_pretty(&Policy { schema: SCHEMA, routes: rules })? + "\n")
}
