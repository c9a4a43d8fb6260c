//! The first screen: which reader to use for each kind of slide, and what it saves. Every output uses the same words.

use slidegate_core::{DecoderName, RouteName};
use slidegate_evidence::{Cost, DATALOADER, Estimate, Limit, Point, Recommendation, Storage};

use crate::bars::{Bar, BarGroup};
use crate::text::{bytes, count, duration, group, list, number, plain};
use crate::view::{View, source};

/// The policy that a trial on an archive writes beside its report.
pub const POLICY_FILE: &str = "policy.json";
/// The plot shows no more kinds than this.
const MOST_PLOTTED: usize = 6;

/// What is said of one format and codec.
pub struct KindLine {
    /// Such as `aperio jpeg (800 slides, 1.2 TB)`.
    pub slides: String,
    pub reader: String,
    /// The worst case, and its limit. The text is empty if nothing was timed.
    pub figures: String,
    pub reason: String,
}

pub struct FirstScreen {
    /// The answer, in a sentence or two.
    pub answer: Vec<String>,
    pub kinds: Vec<KindLine>,
    pub python: Vec<String>,
    pub left_out: Vec<String>,
}

/// Such as `aperio jpeg`. Slides that only OpenSlide reads are told from the others of their format.
pub fn kind_name(recommendation: &Recommendation) -> String {
    match recommendation.codec {
        Some(codec) => format!("{} {codec}", recommendation.format),
        None if recommendation.route.as_deref() == Some(RouteName::OpenSlide.as_str()) => {
            format!("OpenSlide-only {}", recommendation.format)
        }
        None => recommendation.format.clone(),
    }
}

/// The reader in plain words. A decoder goes by its own name, since each slide has the CUDA route that suits it.
fn plain_reader(recommendation: &Recommendation) -> Option<String> {
    let route = recommendation.route.as_deref()?;
    Some(match &recommendation.decoder {
        Some(decoder) => format!("the GPU decoder {decoder}"),
        None if route == RouteName::PinnedCpu.as_str() => format!("the CPU reader {route}"),
        None => format!("the {route} route"),
    })
}

fn baseline_name(cost: &Cost) -> String {
    match cost.reader.route.as_str() {
        DATALOADER => "the OpenSlide DataLoader".to_owned(),
        route if route == RouteName::OpenSlide.as_str() => "OpenSlide".to_owned(),
        _ => cost.reader.to_string(),
    }
}

/// Such as `2.5 million patches`.
fn patches(amount: u64) -> String {
    match amount {
        1 => "1 patch".to_owned(),
        ..1_000_000 => format!("{} patches", number(amount as f64)),
        _ => format!("{} million patches", number((amount as f64 / 1e5).round() / 10.0)),
    }
}

/// Such as `embedding 2.5 million patches with resnet50 on 16 cores`.
fn job(point: &Point, what: &str) -> String {
    let (cores, source) = (count(point.threads, "core"), source(point));
    let from = if point.storage == Storage::Local { String::new() } else { format!(" ({source})") };
    match &point.model {
        Some(model) if point.workload == slidegate_evidence::Workload::Train => {
            format!("training {model} on {what}{from} with {cores}")
        }
        Some(model) => format!("embedding {what}{from} with {model} on {cores}"),
        None => format!("reading {what}{from} on {cores}"),
    }
}

fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn figures(recommendation: &Recommendation) -> String {
    let Some(worst) = recommendation.estimates.first() else { return String::new() };
    let job = job(&worst.point, &patches(worst.patches));
    let job = if recommendation.estimates.len() > 1 { format!("At worst, {job}") } else { capitalised(&job) };
    let Cost { hours, cores, .. } = worst.recommended;
    let mut text = format!("{job} takes {} and keeps {cores:.1} cores busy", duration(hours));
    if let Some(baseline) = &worst.baseline {
        let (name, time) = (baseline_name(baseline), duration(baseline.hours));
        text += &format!("; {name} takes {time} and {:.1} cores", baseline.cores);
    }
    let limit = match worst.limit {
        Limit::Storage => "storage",
        Limit::Decoding => "decoding",
        Limit::Model => "the model",
    };
    format!("{text}. The limit is {limit}.")
}

fn kind_line(view: &View, recommendation: &Recommendation) -> KindLine {
    let archive = view.results.archive.as_ref();
    let stock = archive.and_then(|archive| archive.kind(&recommendation.format, recommendation.codec));
    let size =
        stock.map(|stock| format!(" ({}, {})", count(stock.slides, "slide"), bytes(stock.bytes as f64)));
    KindLine {
        slides: kind_name(recommendation) + &size.unwrap_or_default(),
        reader: recommendation.reader().unwrap_or_else(|| "no reader".to_owned()),
        figures: figures(recommendation),
        reason: recommendation.reason.clone(),
    }
}

/// Such as `aperio (jpeg, jpeg2000) and dicom jpeg`.
fn kind_names<'a>(kinds: impl IntoIterator<Item = &'a Recommendation>) -> String {
    let formats = group(kinds, |kind| (kind.format.as_str(), kind.codec.is_some()));
    let formats = formats.into_iter().map(|((format, _), kinds)| match kinds[..] {
        [only] => kind_name(only),
        _ => format!("{format} ({})", list(kinds.iter().filter_map(|kind| kind.codec), usize::MAX)),
    });
    let mut names: Vec<_> = formats.collect();
    let last = names.pop().unwrap_or_default();
    if names.is_empty() { last } else { format!("{} and {last}", names.join(", ")) }
}

/// The kinds that share each `key`, in order.
fn by<K: Ord + Clone>(
    kinds: &[Recommendation],
    key: impl Fn(&Recommendation) -> Option<K>,
) -> Vec<(K, Vec<&Recommendation>)> {
    let groups = group(kinds, |kind| key(kind)).into_iter();
    groups.filter_map(|(key, kinds)| Some((key?, kinds))).collect()
}

/// Such as `Use the GPU decoder native for aperio jpeg; the CPU reader pinned-cpu for generic-tiff lzw.`
fn choice(recommendations: &[Recommendation]) -> String {
    let uses = by(recommendations, plain_reader).into_iter().map(|(reader, kinds)| match kinds.len() {
        all @ 3.. if all == recommendations.len() => format!("{reader} for all {all} kinds of slide"),
        _ => format!("{reader} for {}", kind_names(kinds)),
    });
    match uses.collect::<Vec<_>>().join("; ") {
        uses if uses.is_empty() => "No reader can be recommended.".to_owned(),
        uses => format!("Use {uses}."),
    }
}

/// The whole archive's time, in the worst case of its largest kind, if every kind was timed in that case.
fn archive_total(view: &View) -> Option<String> {
    let slides: usize = view.results.archive.as_ref()?.kinds.iter().map(|kind| kind.slides).sum();
    let point = &view.recommendations.first()?.estimates.first()?.point;
    let is_alike = |estimate: &&Estimate| {
        let other = &estimate.point;
        (other.workload, &other.model, other.access, other.threads)
            == (point.workload, &point.model, point.access, point.threads)
    };
    let estimates = view.recommendations.iter().map(|kind| kind.estimates.iter().find(is_alike));
    let estimates: Vec<_> = estimates.collect::<Option<_>>()?;
    let amount = patches(estimates.iter().map(|estimate| estimate.patches).sum());
    let hours: f64 = estimates.iter().map(|estimate| estimate.recommended.hours).sum();
    let job =
        job(&Point { storage: Storage::Local, ..point.clone() }, &format!("the {}", count(slides, "slide")));
    let mut text = format!("{} takes about {} for {amount}", capitalised(&job), duration(hours));
    let baselines: Option<Vec<_>> = estimates.iter().map(|estimate| estimate.baseline.as_ref()).collect();
    if let Some(baselines) = baselines.filter(|all| all.iter().all(|cost| cost.reader == all[0].reader)) {
        let hours = baselines.iter().map(|cost| cost.hours).sum();
        text += &format!(", against {} with {}", duration(hours), baseline_name(baselines[0]));
    }
    Some(text + ".")
}

/// The least and the greatest gain over the baseline of the first kind, in all the cases that have that baseline.
fn range_of_gains(view: &View) -> Option<String> {
    let estimates = || view.recommendations.iter().flat_map(|kind| &kind.estimates);
    let baseline = estimates().find_map(|estimate| estimate.baseline.as_ref())?;
    let alike =
        estimates().filter(|one| one.baseline.as_ref().is_some_and(|cost| cost.reader == baseline.reader));
    let gains: Vec<_> = alike.filter_map(Estimate::gain).collect();
    let [least, most] = [f64::min, f64::max].map(|pick| gains.iter().copied().reduce(pick).unwrap_or(1.0));
    let [least, most] = [least, most].map(|gain| format!("{gain:.*}", usize::from(gain < 9.95)));
    let opening =
        if gains.len() == estimates().count() { "That is" } else { "Where both were timed, that is" };
    let range =
        if least == most { String::new() } else { format!(" in the worst case, and {most} in the best") };
    Some(format!("{opening} {least} times as fast as {}{range}.", baseline_name(baseline)))
}

/// The loader's arguments that select the reader. Only names that slidegate knows get into code.
fn selecting_arguments(view: &View, recommendation: &Recommendation) -> Option<String> {
    let device = if view.results.environment.gpu.is_some() { "device=\"cuda\", " } else { "" };
    let route = recommendation.route.as_deref()?;
    // A policy chooses among the CUDA routes and pinned-cpu. OpenSlide reads only what those do not.
    let needs_naming = route == RouteName::OpenSlide.as_str() && recommendation.codec.is_some();
    let selector = match &recommendation.decoder {
        _ if view.results.archive.is_some() && !needs_naming => format!("policy=\"{POLICY_FILE}\""),
        Some(decoder) => format!("decoder=\"{}\"", decoder.parse::<DecoderName>().ok()?),
        None => format!("route=\"{}\"", route.parse::<RouteName>().ok()?),
    };
    Some(format!("{device}{selector}"))
}

/// A line for each way of selecting, in the order of the kinds.
fn python(view: &View) -> Vec<String> {
    let results = view.results;
    let scale = results.archive.as_ref().map_or(String::new(), |archive| format!("mpp={}, ", archive.mpp));
    let skip = if results.archive.is_some() { ", on_error=\"skip\"" } else { "" };
    let selections = by(&view.recommendations, |kind| selecting_arguments(view, kind));
    let (patch, are_several) = (results.trial.patch, selections.len() > 1);
    let line = |(selection, kinds)| {
        let comment = if are_several { format!("  # {}", plain(&kind_names(kinds))) } else { String::new() };
        let batches = "batch_size=128, transform=slidegate.Transform(224)";
        format!("loader = slidegate.Loader(paths, {patch}, {scale}{batches}, {selection}{skip}){comment}")
    };
    let has_policy = selections.iter().any(|(selection, _)| selection.contains(POLICY_FILE));
    let note = has_policy.then(|| format!("# {POLICY_FILE} is in this report's folder."));
    note.into_iter().chain(selections.into_iter().map(line)).collect()
}

/// Each gap once, with the kinds that have it unless all that were timed do.
fn left_out(view: &View) -> Vec<String> {
    let mut sentences = Vec::new();
    if let Some(archive) = view.results.archive.as_ref().filter(|archive| !archive.unreadable.is_empty()) {
        let files = count(archive.unreadable.len(), "file");
        sentences.push(format!("{files} could not be read. The report lists each with its reason."));
    }
    let kinds = &view.recommendations;
    let timed = kinds.iter().filter(|kind| !kind.estimates.is_empty()).count();
    let gaps = kinds.iter().flat_map(|kind| kind.left_out.iter().map(move |gap| (gap, kind)));
    for (gap, having) in group(gaps, |(gap, _)| *gap) {
        let names = kind_names(having.iter().map(|(_, kind)| *kind));
        let timed_having = having.iter().filter(|(_, kind)| !kind.estimates.is_empty()).count();
        let is_of_all = timed_having == timed && (timed > 0 || having.len() == kinds.len());
        sentences.push(if is_of_all { gap.clone() } else { format!("For {names}: {gap}") });
    }
    let (pending, finished) = (view.results.pending.len(), view.results.finished.len());
    if pending > 0 {
        sentences.push(format!(
            "The run is incomplete: {pending} of {} not done.",
            count(pending + finished, "work unit")
        ));
    }
    sentences
}

impl FirstScreen {
    pub fn new(view: &View) -> Self {
        let saving = if view.results.archive.is_some() { archive_total(view) } else { range_of_gains(view) };
        Self {
            answer: [choice(&view.recommendations)].into_iter().chain(saving).collect(),
            kinds: view.recommendations.iter().map(|kind| kind_line(view, kind)).collect(),
            python: python(view),
            left_out: left_out(view),
        }
    }
}

/// The time of each kind's worst case, with the recommended reader and with the baseline.
pub fn bars(view: &View) -> Vec<BarGroup> {
    let mut groups = Vec::new();
    for recommendation in &view.recommendations {
        let Some(worst) = recommendation.estimates.first() else { continue };
        let bar = |name: String, cost: &Cost| Bar { name, value: cost.hours, label: duration(cost.hours) };
        let reader = &worst.recommended.reader;
        let ours = bar(reader.decoder.clone().unwrap_or_else(|| reader.route.clone()), &worst.recommended);
        let baseline = worst.baseline.as_ref().map(|cost| match cost.reader.route.as_str() {
            DATALOADER => bar("DataLoader".to_owned(), cost),
            _ => bar(baseline_name(cost), cost),
        });
        let work = worst.point.model.as_deref().unwrap_or("reading alone");
        let title = format!("{}: {work}, {}", kind_name(recommendation), count(worst.point.threads, "core"));
        groups.push(BarGroup { title, bars: [ours].into_iter().chain(baseline).collect() });
    }
    groups.sort_by_key(|group| group.bars.len() < 2);
    groups.truncate(MOST_PLOTTED);
    groups
}

/// What the bars measure.
pub fn bars_title(view: &View) -> String {
    match view.results.archive {
        Some(_) => "Time for all the slides of each kind".to_owned(),
        None => format!("Time for {}, in the worst case", patches(slidegate_evidence::NOMINAL_PATCHES)),
    }
}
