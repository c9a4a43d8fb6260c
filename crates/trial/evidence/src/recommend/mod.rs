//! From saved results to one reader for each format and codec.
//!
//! `kind` gathers the evidence on a format and codec, `estimate` works out what a reader takes, and `gaps` says what
//! was not measured. The choice itself is made here.

mod estimate;
mod gaps;
mod kind;

use slidegate_core::RouteName;

use self::kind::{KindEvidence, RateComparison};
use crate::{Analysis, Contender, Recommendation, Results, Role, Ruling, judge};

/// Recommends a reader for every format and codec that the trial met, those with timings first.
pub fn recommend(results: &Results) -> Vec<Recommendation> {
    let (analysis, verdicts) = (Analysis::new(results), judge(results));
    let kinds = KindEvidence::all(&analysis, &verdicts);
    let mut recommendations: Vec<_> = kinds.iter().map(recommendation).collect();
    recommendations.sort_by_key(|recommendation| recommendation.estimates.is_empty());
    recommendations
}

/// How much a reader needs installed: nothing, a library, a GPU's driver, or the driver and a library.
pub fn deployment_rank(route: &str, decoder: Option<&str>) -> u8 {
    match decoder {
        None if route == RouteName::PinnedCpu.as_str() => 0,
        None if route == RouteName::OpenSlide.as_str() => 1,
        None | Some("native") => 2,
        Some(_) => 3,
    }
}

/// The simplest sound reader, unless a GPU route is clearly faster in some case and clearly slower in none.
fn choose<'a>(kind: &KindEvidence<'a>) -> Option<&'a Contender> {
    let mut sound = kind.readers.iter().copied().filter(|reader| kind.is_sound(reader));
    let mut chosen = sound.next()?;
    for other in sound.filter(|reader| kind.may_win_on_speed(reader)) {
        let wins = kind.compare(other, chosen).is_some_and(|comparison| comparison.wins);
        if wins || (kind.cases(chosen).is_empty() && !kind.cases(other).is_empty()) {
            chosen = other;
        }
    }
    Some(chosen)
}

/// Such as `1.5 to 9.9 times`.
fn times(comparison: &RateComparison) -> String {
    let [least, most] = [comparison.least, comparison.most]
        .map(|ratio| format!("{ratio:.*}", if ratio < 0.95 { 2 } else { usize::from(ratio < 9.95) }));
    if least == most { format!("{least} times") } else { format!("{least} to {most} times") }
}

/// A sentence on the chosen reader against one other of ours, if the two can be compared.
fn against(kind: &KindEvidence, chosen: &Contender, other: &Contender) -> Option<String> {
    if let Some(fault) = kind.fault(other) {
        return Some(format!("{other} {fault}."));
    }
    let work = if kind.has_models { "feeds a model" } else { "reads" };
    let place = |reader: &Contender| kind.readers.iter().position(|known| *known == reader);
    if place(other) < place(chosen) {
        return Some(format!("It {work} {} as fast as {other}.", times(&kind.compare(chosen, other)?)));
    }
    let comparison = kind.compare(other, chosen).filter(|_| other.role == Role::Candidate)?;
    let why_not = if kind.decodes_on_cpu(other) {
        "decodes these tiles on the CPU too"
    } else if comparison.wins {
        "has the verdict keep-cpu"
    } else {
        "needs more to deploy"
    };
    Some(format!("{other} {work} {} as fast as {chosen}, and {why_not}.", times(&comparison)))
}

/// A CPU reader that beats the chosen one is named, though no policy can select it.
fn faster_cpu_reader(kind: &KindEvidence, chosen: &Contender) -> Option<String> {
    let others = kind.deciding.iter().filter(|cell| cell.is_correct_cpu() && !cell.contender.is_limit());
    let compared = others.filter_map(|cell| Some((&cell.contender, kind.compare(&cell.contender, chosen)?)));
    let (other, comparison) =
        compared.filter(|(_, comparison)| comparison.wins).max_by(|a, b| a.1.most.total_cmp(&b.1.most))?;
    Some(format!("Note that {other} is {} as fast.", times(&comparison)))
}

fn reason(kind: &KindEvidence, chosen: Option<&Contender>) -> String {
    let Some(chosen) = chosen else {
        let faults =
            kind.readers.iter().filter_map(|reader| Some(format!(" {reader} {}.", kind.fault(reader)?)));
        return format!("No reader's pixels were shown to be right.{}", faults.collect::<String>());
    };
    let is_on_gpu = chosen.role == Role::Candidate;
    let others = kind.readers.iter().filter(|other| **other != chosen);
    // A GPU route is held against the first CPU route alone.
    let others = others
        .filter(|other| !is_on_gpu || other.role == Role::Candidate || Some(*other) == kind.readers.first());
    let mut sentences: Vec<_> = others.filter_map(|other| against(kind, chosen, other)).collect();
    if sentences.is_empty() {
        let sentence = if kind.codec.is_none() && chosen.route == RouteName::OpenSlide.as_str() {
            "Only OpenSlide reads these slides."
        } else if kind.cases(chosen).is_empty() {
            "It is the simplest reader whose pixels are right. Nothing was timed."
        } else if is_on_gpu {
            "Its pixels are right, and no other route was timed beside it."
        } else {
            "It is the simplest reader whose pixels are right, and no GPU route was timed beside it."
        };
        sentences.push(sentence.to_owned());
    }
    sentences.extend(faster_cpu_reader(kind, chosen));
    sentences.join(" ")
}

fn is_decisive(kind: &KindEvidence, chosen: &Contender) -> bool {
    let cases = kind.cases(chosen);
    let is_strong =
        !cases.is_empty() && cases.iter().all(|cell| kind.analysis.why_inconclusive(cell).is_none());
    if chosen.role == Role::Candidate {
        return is_strong
            && kind.has_models
            && kind.ruling(chosen).is_none_or(|ruling| ruling == Ruling::Accept);
    }
    let is_on_gpu = |reader: &Contender| reader.role == Role::Candidate && !kind.decodes_on_cpu(reader);
    is_strong && kind.deciding.iter().any(|cell| is_on_gpu(&cell.contender))
}

fn recommendation(kind: &KindEvidence) -> Recommendation {
    let chosen = choose(kind);
    let estimates = chosen.map(|chosen| estimate::all(kind, chosen)).unwrap_or_default();
    Recommendation {
        format: kind.format.to_owned(),
        codec: kind.codec,
        route: chosen.map(|chosen| chosen.route.clone()),
        decoder: chosen.and_then(|chosen| chosen.decoder.clone()),
        reason: reason(kind, chosen),
        decisive: chosen.is_some_and(|chosen| is_decisive(kind, chosen)),
        left_out: gaps::left_out(kind, &estimates),
        estimates,
    }
}
