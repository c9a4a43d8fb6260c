//! The hours and cores that a reader takes, and the limit that binds it.

use slidegate_core::RouteName;

use super::kind::KindEvidence;
use crate::{
    Access, CEILING, Cell, Contender, Cost, DATALOADER, Estimate, Limit, NOMINAL_PATCHES, Role, Status,
    Storage, TIFFSLIDE, Workload,
};

/// A model that is fed at this share of its ceiling is the limit.
const NEAR_CEILING: f64 = 0.85;
/// Storage is the limit at this share of what it delivers, or below this share of the rate from a local disk.
const STORAGE_SHARE: f64 = 0.6;

/// Time adds up, so an estimate takes all the rounds together and not their median.
fn overall_rate(cell: &Cell) -> Option<f64> {
    Some(cell.patches() as f64 / cell.wall_s()).filter(|rate| rate.is_normal() && *rate > 0.0)
}

/// Whether the bytes of `cell`'s slides arrive too slowly for it to go faster.
fn waits_for_storage(kind: &KindEvidence, cell: &Cell, rate: f64) -> bool {
    let point = &cell.point;
    let is_alike = |other: &&&Cell| {
        let key = |cell: &Cell| (cell.point.access, cell.point.threads);
        other.status == Status::Measured
            && (&other.machine, &other.point.fixture, key(other))
                == (&cell.machine, &point.fixture, key(cell))
    };
    let rate_of = |wanted: &dyn Fn(&Cell) -> bool| {
        kind.cells.iter().filter(is_alike).find(|other| wanted(other)).and_then(|other| overall_rate(other))
    };
    let delivered = rate_of(&|other| {
        let theirs = &other.point;
        (theirs.workload, theirs.storage, theirs.latency_ms)
            == (Workload::Fetch, point.storage, point.latency_ms)
    });
    if delivered.is_some_and(|delivered| rate >= STORAGE_SHARE * delivered) {
        return true;
    }
    if point.storage == Storage::Local {
        return false;
    }
    let local = rate_of(&|other| other.point.storage == Storage::Local && other.contender == cell.contender);
    // A CPU route that decoding bound would keep its cores busy.
    let has_idle_cores = cell.contender.role == Role::Baseline
        && cell.busy_cores().is_some_and(|busy| busy < STORAGE_SHARE * point.threads as f64);
    local.map_or(has_idle_cores, |local| rate < STORAGE_SHARE * local)
}

fn limit<'a>(kind: &KindEvidence<'a>, cell: &'a Cell, rate: f64) -> Limit {
    let ceiling = kind.analysis.measured_beside(cell, |who| who.route == CEILING).and_then(overall_rate);
    if ceiling.is_some_and(|ceiling| rate >= NEAR_CEILING * ceiling) {
        Limit::Model
    } else if waits_for_storage(kind, cell, rate) {
        Limit::Storage
    } else {
        Limit::Decoding
    }
}

fn estimate<'a>(kind: &KindEvidence<'a>, cell: &'a Cell) -> Option<Estimate> {
    let stock = kind.results.archive.as_ref().and_then(|archive| archive.kind(kind.format, kind.codec));
    let patches = stock.map_or(NOMINAL_PATCHES, |stock| stock.patches);
    let (tissue_cpu_s, threads) = (stock.map_or(0.0, |stock| stock.tissue_cpu_s), cell.point.threads.max(1));
    let cost = |cell: &Cell| {
        let patches_per_s = overall_rate(cell)?;
        let reading_s = patches as f64 / patches_per_s;
        let seconds = reading_s + tissue_cpu_s / threads as f64;
        let cores = (cell.busy_cores()? * reading_s + tissue_cpu_s) / seconds;
        let cost = Cost { reader: cell.contender.clone(), patches_per_s, hours: seconds / 3600.0, cores };
        (cost.hours.is_normal() && cores.is_finite()).then_some(cost)
    };
    let beside =
        |route: &str| kind.analysis.measured_beside(cell, |who| who.route == route && *who != cell.contender);
    let baseline = [DATALOADER, RouteName::OpenSlide.as_str(), TIFFSLIDE].into_iter().find_map(beside);
    let recommended = cost(cell)?;
    Some(Estimate {
        point: cell.point.clone(),
        patches,
        limit: limit(kind, cell, recommended.patches_per_s),
        recommended,
        baseline: baseline.and_then(cost),
    })
}

/// One for each of the reader's cases, worst first: where it gains least, or else where it takes longest.
pub(super) fn all(kind: &KindEvidence, reader: &Contender) -> Vec<Estimate> {
    let mut cases = kind.cases(reader);
    // Embedding is inference, and an archive is embedded a whole slide at a time.
    let is_embedding = |cell: &&Cell| match kind.results.archive {
        Some(_) => cell.point.access == Access::Whole && cell.point.workload != Workload::Train,
        None => cell.point.workload == Workload::Infer,
    };
    if cases.iter().any(is_embedding) {
        cases.retain(is_embedding);
    }
    let mut estimates: Vec<_> = cases.into_iter().filter_map(|cell| estimate(kind, cell)).collect();
    estimates.sort_by(|a, b| {
        let gain = |estimate: &Estimate| estimate.gain().unwrap_or(f64::INFINITY);
        gain(a).total_cmp(&gain(b)).then(b.recommended.hours.total_cmp(&a.recommended.hours))
    });
    estimates
}
