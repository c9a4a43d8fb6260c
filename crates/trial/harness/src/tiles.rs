//! The `tiles` workload: our own decoder against NVIDIA's fastest API for the codec, with no file and no compose.

use slidegate::{Codec, DecoderName, Region, Stats};
use slidegate_core::Container;
use slidegate_evidence::{Access, Cell, Contender, PageCache, Role, Workload};

use crate::cast::{Cast, Player};
use crate::fidelity::Errors;
use crate::protocol::tiles::{Engine, Setting};
use crate::protocol::{Answer, Done, Open, Read, Trouble};
use crate::tally::Tally;
use crate::timing::{Heat, ROUND_BYTES, in_turn};
use crate::{container, derive_seed};

/// A round lasts this many times `round_seconds`, so that the threads' last batches are a small part of it.
const ROUND_LENGTHS: f64 = 4.0;

fn settings(engines: &[Engine], callers: &[usize]) -> Vec<Setting> {
    engines
        .iter()
        .flat_map(|&engine| callers.iter().map(move |&callers| Setting { engine, callers }))
        .collect()
}

struct Entry {
    tally: Tally,
    /// Those to try, and after the warm-up only the best.
    settings: Vec<Setting>,
    stats: Stats,
}

/// Processes of their own, so that NVIDIA's libraries add nothing to the memory of a route's other cells.
pub(crate) struct Track(Vec<Player>);

impl Track {
    pub fn new(cast: &Cast<'_>) -> Self {
        let native = cast.experiment.routes().filter(|route| route.1 == Some(DecoderName::Native));
        Self(native.map(|(route, decoder)| cast.route(route, decoder)).collect())
    }

    /// Gives no cell if `native` has no part in the slide.
    pub fn run(&mut self, heat: &mut Heat<'_>) -> Vec<(Cell, bool)> {
        let (rival, theirs) = match heat.subject.record.codec {
            Some(Codec::Jpeg) => ("nvjpeg", settings(&[Engine::Hardware, Engine::Hybrid], &[4, 8])),
            Some(Codec::Jpeg2000 | Codec::Htj2k) => {
                ("nvjpeg2000", settings(&[Engine::Streams(32), Engine::Streams(128)], &[2]))
            }
            _ => return Vec::new(),
        };
        let Some(player) = self.0.iter_mut().find(|player| player.is_meant_for(heat.subject)) else {
            return Vec::new();
        };
        let entry = |contender, decoder, settings| {
            let mut tally = Tally::new(heat.point, contender, heat.machine);
            tally.tolerance = heat.subject.tolerance(1, Some(decoder), heat.experiment);
            Entry { tally, settings, stats: Stats::default() }
        };
        let peer = Contender { route: rival.to_owned(), decoder: None, role: Role::Peer };
        let mut entries = [
            entry(player.contender.clone(), DecoderName::Native, settings(&[Engine::Native], &[2, 4])),
            entry(peer, DecoderName::NvImageCodec, theirs),
        ];
        if let Some(cells) = heat.stage.without_oracle(entries.iter().map(|entry| (&entry.tally, false))) {
            return cells;
        }
        let container = container::open(&heat.stage.path).unwrap_or_else(|error| {
            player.process.spoil(&format!("the system failed: {error}"));
            None
        });
        let mut lap = Lap { container, heat, player };
        for entry in &mut entries {
            entry.tally.trouble = lap.warm_up(entry).err();
        }
        for round in 0..lap.heat.experiment.matrix.rounds {
            for entry in in_turn(&mut entries, round).filter(|entry| entry.tally.trouble.is_none()) {
                entry.tally.trouble = lap.round(entry, round).err();
            }
        }
        let finish = |Entry { tally, stats, .. }| {
            let cell = tally.finish();
            let stats = cell.fidelity.as_ref().map(|_| stats);
            (
                Cell { bytes: stats.map(|stats| stats.bytes), tiles: stats.map(|stats| stats.tiles), ..cell },
                false,
            )
        };
        entries.map(finish).into()
    }
}

struct Lap<'a, 'h> {
    heat: &'a mut Heat<'h>,
    player: &'a mut Player,
    /// The timed slide's.
    container: Option<Container>,
}

impl Lap<'_, '_> {
    /// A batch of stored tiles that lie on tissue, and wholly inside the level.
    fn regions(&self, round: &str) -> Answer<Vec<Region>> {
        let Heat { stage, point, experiment, .. } = &*self.heat;
        let container =
            self.container.as_ref().ok_or_else(|| Trouble::failed("the slide no longer opens"))?;
        let (image, batch) = (&container.levels[0], point.batch);
        let tile = image.tile;
        if tile.width > image.size.width
            || tile.height > image.size.height
            || tile.rgb_bytes() * batch > ROUND_BYTES
        {
            return Err(Trouble::unavailable(format!("tiles of {tile} are too large for this workload")));
        }
        let whole = |region: Region| {
            let (column, row) = (region.x as u32 / tile.width, region.y as u32 / tile.height);
            let (x, y) = (column * tile.width, row * tile.height);
            let stored = image.is_stored(image.tile_at(column, row)?);
            stored.then(|| Region::new(0, x.into(), y.into(), tile.width, tile.height))
        };
        let seed = derive_seed(experiment.seed, format!("{}/tiles/{round}", point.fixture));
        let anywhere = stage.ground.regions(Access::Random, tile, 8 * batch, seed);
        let regions: Vec<_> = anywhere.into_iter().filter_map(whole).take(batch).collect();
        (regions.len() == batch)
            .then_some(regions)
            .ok_or_else(|| Trouble::unavailable("too few tiles are stored"))
    }

    /// Decodes for a while, and checks the pixels after the clock has stopped.
    fn decode(&mut self, round: &str, setting: Setting, lengths: f64) -> Answer<(Done, Stats, Errors)> {
        let tiles = Some((setting, lengths * self.heat.experiment.matrix.round_seconds));
        let read = Read {
            workload: Workload::Tiles,
            tiles,
            ..Read::plain(self.regions(round)?, self.heat.point.batch)
        };
        let Heat { stage, oracles, .. } = &mut *self.heat;
        let reference = stage.reference(oracles, &read.regions)?;
        let (done, output) = self.player.process.read(&read)?;
        let errors = Errors::of_read(&read, output, |region| reference.expected(region));
        let stats = done.stats.unwrap_or_default();
        Ok((done, stats, errors))
    }

    fn warm_up(&mut self, entry: &mut Entry) -> Answer<()> {
        let (slide, threads) = (self.heat.stage.path.clone(), self.heat.point.threads);
        self.player.process.open(&Open { slide, threads, tile_cache_bytes: 0, poison: false })?;
        let attempt = |&setting: &Setting| {
            self.decode("warm-up", setting, 0.0)?;
            let (done, stats, errors) = self.decode("warm-up", setting, ROUND_LENGTHS / 2.0)?;
            Ok((
                errors.against(entry.tally.tolerance).holds(),
                stats.tiles.total() as f64 / done.wall_s,
                setting,
            ))
        };
        let mut tried: Vec<Answer<_>> = entry.settings.iter().map(attempt).collect();
        let best = tried.iter().flatten().max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).copied();
        let (_, _, best) = best.map_or_else(|| tried.swap_remove(0), Ok)?;
        entry.settings = vec![best];
        (entry.tally.cell.setting, entry.tally.cell.output) =
            (Some(best.to_string()), Some("device".to_owned()));
        Ok(())
    }

    fn round(&mut self, entry: &mut Entry, round: u32) -> Answer<()> {
        let resident = self.heat.stage.settle(PageCache::Warm)?;
        let (done, stats, errors) = self.decode(&round.to_string(), entry.settings[0], ROUND_LENGTHS)?;
        entry.tally.add(round, stats.tiles.total(), (done.wall_s, done.cpu_s), errors, resident);
        entry.stats += stats;
        Ok(())
    }
}
