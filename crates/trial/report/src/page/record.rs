//! What was run: slides, machines, versions, unfinished work and commands.

use slidegate_evidence::{Environment, FixtureRecord, Origin};

use super::builder::{Page, preformatted};
use crate::table::{Entry, Table, Tone};
use crate::text::{bytes, count};
use crate::view::View;

pub fn sections(page: &mut Page, view: &View) {
    let (results, trial) = (view.results, &view.results.trial);
    page.section("slides", "Slides");
    page.topic(
        "Timed",
        "A scaled slide repeats the original's own encoded tiles until it is far larger than any cache.",
    );
    page.table(&slides(results.fixtures.iter().filter(|fixture| fixture.timed.is_some())));
    page.topic("Only checked", "");
    page.table(&slides(results.fixtures.iter().filter(|fixture| fixture.timed.is_none())));

    page.section("versions", "Versions and sizes");
    for machine in results.environments() {
        page.topic(&format!("Machine {}", machine.machine), "");
        page.table(&facts(machine));
        let mut packages = Table::new(["Package", "Version", ">Installed size"]);
        let own = ("slidegate", &machine.slidegate, machine.binary_bytes);
        let libraries =
            machine.libraries.iter().map(|library| (library.name.as_str(), &library.version, library.bytes));
        for (name, version, size) in [own].into_iter().chain(libraries) {
            packages.row([
                Entry::new(name),
                Entry::new(version),
                Entry::maybe((size > 0).then(|| bytes(size as f64))),
            ]);
        }
        page.table(&packages);
    }

    page.section("pending", "Pending work");
    page.topic("", "Left to other shards, filtered out, or cut off by the time budget.");
    let mut pending = Table::new(["Unit of work"]);
    for unit in &results.pending {
        pending.row([Entry::new(unit)]);
    }
    page.table(&pending);

    page.section("reproduce", "To reproduce");
    let cache = bytes(trial.tile_cache_bytes as f64);
    page.topic(
        "",
        &format!(
            "Seed {}; tile cache of {cache} where it is on; fingerprint {}.",
            trial.seed, trial.fingerprint
        ),
    );
    page.add(preformatted(&trial.commands));
}

fn slides<'a>(fixtures: impl Iterator<Item = &'a FixtureRecord>) -> Table {
    let mut table = Table::new(["Slide", "Format", "What it is", "Timed on", "Oracle"]);
    for fixture in fixtures {
        let kind = if fixture.origin == Origin::User { "hash of samples" } else { "SHA-256" };
        let hash = fixture
            .sha256
            .as_ref()
            .map(|hash| format!("{kind} {}…", hash.chars().take(12).collect::<String>()));
        let format = if fixture.format.is_empty() { "refused" } else { &fixture.format };
        let timed = fixture.timed.as_ref().map_or_else(Entry::none, |timed| {
            let (up_to, scaled) =
                (fixture.slides.map_or("", |_| "up to "), if timed.scaled { ", scaled" } else { "" });
            let entry = Entry::new(format!("{up_to}{}{scaled}", timed.size));
            let entry = entry.note(bytes(timed.file_bytes as f64));
            let entry = entry.note(timed.tile.map(|tile| format!("tiles of {tile}")).unwrap_or_default());
            if timed.large_enough { entry } else { entry.note("too small to decide").tone(Tone::Open) }
        });
        table.row([
            Entry::new(&fixture.name).note(fixture.origin).note(hash.unwrap_or_default()),
            Entry::new(format).note(fixture.codec.map_or("", |codec| codec.as_str())),
            Entry::new(&fixture.description).note(fixture.credit.as_deref().unwrap_or_default()),
            timed,
            Entry::new(&fixture.oracle),
        ]);
    }
    table.trimmed()
}

fn facts(machine: &Environment) -> Table {
    let gpu = match &machine.gpu {
        Some(gpu) => {
            format!(
                "{}, {}, compute capability {}, driver {}",
                gpu.name,
                bytes(gpu.memory_bytes as f64),
                gpu.compute,
                gpu.driver
            )
        }
        None => format!("none: {}", machine.no_gpu.as_deref().unwrap_or("no reason was recorded")),
    };
    let build = if machine.optimised { "optimised" } else { "not optimised" };
    let facts = [
        ("Date", machine.date.clone()),
        ("System", machine.system.clone()),
        ("Processor", format!("{}, {}", machine.cpu, count(machine.cores, "core"))),
        ("GPU", gpu),
        ("Code", format!("{}, {build}", machine.code)),
    ];
    let mut table = Table::new(["Item", "Value"]);
    for (name, value) in
        facts.into_iter().chain(machine.requirements.iter().map(|need| ("Requirements", need.clone())))
    {
        table.row([Entry::new(name), Entry::new(value)]);
    }
    table
}
