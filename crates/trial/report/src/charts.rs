//! Which plots a report has, and the numbers in them.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use slidegate_evidence::{
    CEILING, Cell, Contender, Fidelity, GateKind, Interval, Point, Role, Status, Workload, rate,
};

use crate::plot::{Panel, Plot, Series, Style};
use crate::text::{group, number};
use crate::view::{View, workload};

/// A plot's file, and how to make it.
#[derive(Clone, Copy)]
pub struct Chart {
    pub file: &'static str,
    pub make: fn(&View) -> Plot,
}

pub const SPEEDUP: Chart = Chart { file: "speedup.png", make: speedup };
pub const RATES: Chart = Chart { file: "rates.png", make: rates };
pub const CORES: Chart = Chart { file: "cores.png", make: cores };
pub const ERRORS: Chart = Chart { file: "errors.png", make: errors };
pub const MODELS: Chart = Chart { file: "models.png", make: models };
pub const MIXING: Chart = Chart { file: "mixing.png", make: crate::cohort::mixing_plot };
pub const STORAGE: Chart = Chart { file: "storage.png", make: crate::storage::plot };
/// The plot of the first screen, which is drawn by [`crate::bars`].
pub const RECOMMENDATION: &str = "recommendation.png";
pub const ALL: [Chart; 7] = [STORAGE, MIXING, MODELS, SPEEDUP, RATES, CORES, ERRORS];

/// A plot shows no more slides than this. The tables show them all.
const MOST_PANELS: usize = 12;

fn series(view: &View, values: impl Fn(&Contender) -> Vec<Option<Interval>>) -> Vec<Series> {
    // A library that is only timed on whole tiles is in no plot, and takes no colour.
    let only_tiles = |who: &Contender| {
        let mut own = view.results.cells.iter().filter(|cell| cell.contender == *who).peekable();
        who.role == Role::Peer
            && own.peek().is_some()
            && own.all(|cell| cell.point.workload == Workload::Tiles)
    };
    let all = view.contenders.iter().filter(|who| who.route != CEILING && !only_tiles(who)).enumerate();
    let all = all.map(|(colour, who)| Series { name: who.to_string(), colour, values: values(who) });
    all.filter(|series| series.values.iter().any(Option::is_some)).collect()
}

/// A panel for each slide whose rows vary along `axis`.
fn panels<'a>(
    view: &View<'a>,
    rows: impl Fn(&'a Cell) -> Vec<&'a Cell>,
    axis: fn(&Point) -> usize,
    value: impl Fn(&'a Cell) -> Option<Interval>,
) -> Vec<Panel> {
    let panel = |head: &'a Cell| {
        let rows = Some(rows(head)).filter(|rows| rows.len() > 1)?;
        let at = |row, who: &Contender| view.cell(row, who).filter(|cell| cell.status == Status::Measured);
        let series = series(view, |who| rows.iter().map(|row| at(row, who).and_then(&value)).collect());
        let categories = rows.iter().map(|row| axis(&row.point).to_string()).collect();
        (!series.is_empty()).then(|| Panel {
            title: view.place(&head.point.fixture, &head.machine),
            categories,
            series,
        })
    };
    view.headline().into_iter().filter_map(panel).take(MOST_PANELS).collect()
}

fn speedup(view: &View) -> Plot {
    let value =
        |cell| Some(view.analysis.speedup(cell).filter(|_| cell.contender.role == Role::Candidate)?.ratio);
    Plot {
        title: "Decode speed-up over the best CPU contender",
        x_title: "batch size",
        tick: |tick| format!("{}×", tick as f32),
        rule: Some(1.0),
        style: Style::Lines,
        panels: panels(view, |head| view.batches(head), |point| point.batch, value),
    }
}

fn rates(view: &View) -> Plot {
    let panels = panels(view, |head| view.batches(head), |point| point.batch, |cell| rate(&cell.samples));
    Plot {
        title: "Patches decoded a second",
        x_title: "batch size",
        tick: number,
        rule: None,
        style: Style::Lines,
        panels,
    }
}

fn cores(view: &View) -> Plot {
    let rows = view.along(Workload::Decode, |point| point.threads);
    let of_slide = |head: &Cell| {
        rows.iter()
            .copied()
            .filter(|row| row.point.fixture == head.point.fixture && row.machine == head.machine)
            .collect()
    };
    let panels = panels(view, of_slide, |point| point.threads, |cell| rate(&cell.samples));
    Plot {
        title: "Patches decoded a second",
        x_title: "host cores",
        tick: number,
        rule: None,
        style: Style::Lines,
        panels,
    }
}

fn models(view: &View) -> Plot {
    let cases =
        group(view.model_rows(), |row| (workload(&row.point), view.place(&row.point.fixture, &row.machine)));
    let panels = cases.into_iter().map(|((model, slide), rows)| Panel {
        title: format!("{model}\n{slide}"),
        categories: rows.iter().map(|row| row.point.threads.to_string()).collect(),
        series: series(view, |who| rows.iter().map(|row| view.share(view.cell(row, who)?)).collect()),
    });
    Plot {
        title: "Share of the model's ceiling",
        x_title: "host cores",
        tick: |tick| format!("{:.0}%", tick * 100.0),
        rule: Some(1.0),
        style: Style::Shares,
        panels: panels.filter(|panel| !panel.series.is_empty()).take(MOST_PANELS).collect(),
    }
}

/// Every comparison of one contender's RGB8 pixels with the oracle's, on the slides of one codec.
pub struct PixelErrors<'a> {
    pub codec: &'static str,
    pub contender: &'a Contender,
    pub comparisons: Vec<&'a Fidelity>,
}

impl PixelErrors<'_> {
    /// The share of all samples whose error is in `errors`.
    pub fn share(&self, errors: RangeInclusive<u8>) -> f64 {
        let (mut within, mut all) = (0.0, 0.0_f64);
        for &(error, samples) in self.comparisons.iter().flat_map(|fidelity| &fidelity.histogram) {
            all += samples as f64;
            if errors.contains(&error) {
                within += samples as f64;
            }
        }
        within / all.max(1.0)
    }
}

/// By codec, and then by role and contender.
pub fn pixel_errors<'a>(view: &View<'a>) -> Vec<PixelErrors<'a>> {
    let gates = view.results.gates.iter().filter(|gate| gate.kind == GateKind::Pixels);
    let gates =
        gates.filter_map(|gate| Some((&gate.fixture, gate.contender.as_ref()?, gate.fidelity.as_ref()?)));
    let cells = view.results.cells.iter().filter(|cell| cell.point.workload == Workload::Decode);
    let cells =
        cells.filter_map(|cell| Some((&cell.point.fixture, &cell.contender, cell.fidelity.as_ref()?)));
    let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (fixture, who, fidelity) in gates.chain(cells) {
        let codec = view.results.fixture(fixture).and_then(|fixture| fixture.codec);
        all.entry((codec.map_or("other", |codec| codec.as_str()), who.role, who)).or_default().push(fidelity);
    }
    all.into_iter()
        .map(|((codec, _, contender), comparisons)| PixelErrors { codec, contender, comparisons })
        .collect()
}

fn errors(view: &View) -> Plot {
    const BINS: [RangeInclusive<u8>; 7] = [0..=0, 1..=1, 2..=2, 3..=3, 4..=5, 6..=15, 16..=255];
    const LABELS: [&str; 7] = ["0", "1", "2", "3", "4–5", "6–15", "16+"];
    let bar = |share: f64| (share > 0.0).then_some(Interval { median: share, low: share, high: share });
    let mut panels = Vec::new();
    for (codec, readers) in group(pixel_errors(view), |errors| errors.codec) {
        if readers.iter().all(|errors| errors.share(1..=255) == 0.0) {
            continue;
        }
        let series = series(view, |who| match readers.iter().find(|errors| errors.contender == who) {
            Some(errors) => BINS.map(|bin| bar(errors.share(bin))).into(),
            None => Vec::new(),
        });
        panels.push(Panel { title: codec.to_owned(), categories: LABELS.map(str::to_owned).into(), series });
    }
    Plot {
        title: "Share of samples, by error",
        x_title: "distance from the oracle, in levels",
        tick: |tick| {
            if tick < 0.99e-4 {
                format!("{:.0e}", tick as f32)
            } else {
                format!("{}%", (tick * 100.0) as f32)
            }
        },
        rule: None,
        style: Style::Bars,
        panels,
    }
}

#[test]
fn each_contender_of_the_svs_report_has_a_colour_of_its_own() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../reports/svs");
    let results = slidegate_evidence::Results::load(path.as_ref()).unwrap();
    let view = View::new(&results);
    let plots = ALL.map(|chart| (chart.make)(&view));
    let all = plots.iter().flat_map(|plot| &plot.panels).flat_map(|panel| &panel.series);
    let named: BTreeMap<_, _> = all.map(|series| (&series.name, series.colour % 12)).collect();
    let colours: std::collections::BTreeSet<_> = named.values().collect();
    assert!(named.len() >= 7 && colours.len() == named.len(), "{named:?}");
}
