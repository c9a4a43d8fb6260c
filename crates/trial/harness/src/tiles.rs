//! The `tiles` workload: our own decoder against NVIDIA's fastest API for the codec, with no file and no compose.

use slidegate::{Codec, DecoderName, Region, Stats};
use slidegate_core::Container;
use slidegate_engine::Decoder;
use slidegate_evidence::{Access, Cell, Contender, PageCache, Role, Sample, Workload};

use crate::cell_builder::{CellBuilder, TimedCell};
use crate::decoding::Decoding;
use crate::fidelity::Errors;
use crate::launcher::{ContenderProcess, Launcher};
use crate::protocol::tiles::{Setting, TileDecoder, TileRound};
use crate::protocol::{Answer, Done, Failure, Open, Read};
use crate::timing::{Measurement, ROUND_BYTES, in_round_order};
use crate::warm_up::{self, Attempt};
use crate::{container, derive_seed};

/// A round lasts this many times `round_seconds`, so that the threads' last batches are a small part of it.
const ROUND_LENGTHS: f64 = 2.0;

fn settings(decoders: &[TileDecoder], callers: &[usize]) -> Vec<Setting> {
    decoders
        .iter()
        .flat_map(|&decoder| callers.iter().map(move |&callers| Setting { decoder, callers }))
        .collect()
}

struct TileTiming {
    builder: CellBuilder,
    /// The settings to try, and after the warm-up only the best.
    settings: Vec<Setting>,
    stats: Stats,
}

/// Processes of their own, so that NVIDIA's libraries add nothing to the memory of a route's other cells.
pub(crate) struct TileTimer(Vec<ContenderProcess>);

impl TileTimer {
    pub fn new(launcher: &Launcher<'_>) -> Self {
        let is_our_own = |decoder: DecoderName| Decoder::named(decoder).library.is_none();
        let routes = launcher.experiment.routes().filter(|(_, decoder)| decoder.is_some_and(is_our_own));
        Self(routes.map(|(route, decoder)| launcher.route(route, decoder)).collect())
    }

    /// Gives no cell if no decoder of our own takes the slide's codec.
    pub fn run(&mut self, measurement: &mut Measurement<'_>) -> Vec<TimedCell> {
        let (rival, theirs) = match measurement.inspected.record.codec {
            Some(Codec::Jpeg) => ("nvjpeg", settings(&[TileDecoder::Hardware, TileDecoder::Hybrid], &[4, 8])),
            Some(Codec::Jpeg2000 | Codec::Htj2k) => {
                ("nvjpeg2000", settings(&[TileDecoder::Streams(32), TileDecoder::Streams(128)], &[2]))
            }
            _ => return Vec::new(),
        };
        let Some(reader) = self.0.iter_mut().find(|reader| reader.is_meant_for(measurement.inspected)) else {
            return Vec::new();
        };
        let Some(ours) = reader.decoder else { return Vec::new() };
        let timing = |contender, decoding, settings| {
            let mut builder = CellBuilder::new(measurement.point, contender, measurement.machine);
            builder.tolerance = measurement.inspected.tolerance(1, decoding, measurement.experiment);
            TileTiming { builder, settings, stats: Stats::default() }
        };
        let peer = Contender { route: rival.to_owned(), decoder: None, role: Role::Peer };
        let mut timings = [
            timing(
                reader.contender.clone(),
                Decoding::Gpu(ours),
                settings(&[TileDecoder::Ours(ours)], &[2, 4]),
            ),
            timing(peer, Decoding::PeerOnGpu, theirs),
        ];
        if let Some(cells) =
            measurement.timed_slide.without_oracle(timings.iter().map(|timing| &timing.builder))
        {
            return cells;
        }
        let container = container::open(&measurement.timed_slide.path).unwrap_or_else(|error| {
            reader.process.record_system_failure(&format!("the system failed: {error}"));
            None
        });
        let mut tiles = TileMeasurement { container, measurement, reader };
        for timing in &mut timings {
            timing.builder.failure = tiles.warm_up(timing).err();
        }
        for round in 0..tiles.measurement.experiment.matrix.rounds {
            for timing in
                in_round_order(&mut timings, round).filter(|timing| timing.builder.failure.is_none())
            {
                timing.builder.failure = tiles.round(timing, round).err();
            }
        }
        // The models' process may need the page-locked memory that this one holds.
        tiles.reader.process.end();
        let finish = |TileTiming { builder, stats, .. }| {
            let cell = builder.finish();
            let stats = cell.fidelity.as_ref().map(|_| stats);
            let (bytes, tiles) = (stats.map(|stats| stats.bytes), stats.map(|stats| stats.tiles));
            TimedCell { cell: Cell { bytes, tiles, ..cell }, is_repeat: false }
        };
        timings.map(finish).into()
    }
}

struct TileMeasurement<'a, 'h> {
    measurement: &'a mut Measurement<'h>,
    reader: &'a mut ContenderProcess,
    /// The timed slide's container.
    container: Option<Container>,
}

impl TileMeasurement<'_, '_> {
    /// A batch of stored tiles that lie on tissue, and wholly inside the level.
    fn regions(&self, round: &str) -> Answer<Vec<Region>> {
        let Measurement { timed_slide, point, experiment, .. } = &*self.measurement;
        let container =
            self.container.as_ref().ok_or_else(|| Failure::failed("the slide no longer opens"))?;
        let (image, batch) = (&container.levels[0], point.batch);
        let tile = image.tile;
        if tile.width > image.size.width
            || tile.height > image.size.height
            || tile.rgb_bytes() * batch > ROUND_BYTES
        {
            return Err(Failure::unavailable(format!("tiles of {tile} are too large for this workload")));
        }
        let whole = |region: Region| {
            let under = container::tile_under(image, &region)?;
            let (place, is_whole) =
                (image.place(under), image.visible(under) == tile && image.is_in_full_view(under));
            is_whole.then(|| Region::new(0, place.x.into(), place.y.into(), tile.width, tile.height))
        };
        let seed = derive_seed(experiment.seed, format!("{}/tiles/{round}", point.fixture));
        let anywhere = timed_slide.tissue.regions(Access::Random, tile, 8 * batch, seed);
        let regions: Vec<_> = anywhere.into_iter().filter_map(whole).take(batch).collect();
        (regions.len() == batch)
            .then_some(regions)
            .ok_or_else(|| Failure::unavailable("too few tiles are stored"))
    }

    /// Decodes for a while, and checks the pixels after the clock has stopped.
    fn decode(&mut self, round: &str, setting: Setting, lengths: f64) -> Answer<(Done, Stats, Errors)> {
        let tiles =
            Some(TileRound { setting, seconds: lengths * self.measurement.experiment.matrix.round_seconds });
        let read = Read {
            workload: Workload::Tiles,
            tiles,
            ..Read::plain(self.regions(round)?, self.measurement.point.batch)
        };
        let Measurement { timed_slide, oracles, .. } = &mut *self.measurement;
        let reference = timed_slide.reference(oracles, &read.regions)?;
        let (done, output) = self.reader.process.read(&read)?;
        let errors = Errors::of_read(&read, output, |region| reference.expected(region));
        let stats = done.stats.unwrap_or_default();
        Ok((done, stats, errors))
    }

    fn warm_up(&mut self, timing: &mut TileTiming) -> Answer<()> {
        self.reader
            .process
            .open(&Open::plain(&self.measurement.timed_slide.path, self.measurement.point.threads))?;
        let attempt = |&setting: &Setting| {
            self.decode("warm-up", setting, 0.0)?;
            let (done, stats, errors) = self.decode("warm-up", setting, ROUND_LENGTHS / 2.0)?;
            let is_right = errors.against(timing.builder.tolerance).holds();
            Ok(Attempt { setting, is_right, rate: stats.tiles.total() as f64 / done.wall_s })
        };
        let best = warm_up::best(timing.settings.iter().map(attempt).collect())?.setting;
        timing.settings = vec![best];
        (timing.builder.cell.setting, timing.builder.cell.output) =
            (Some(best.to_string()), Some("device".to_owned()));
        Ok(())
    }

    fn round(&mut self, timing: &mut TileTiming, round: u32) -> Answer<()> {
        let resident = self.measurement.timed_slide.set_page_cache(PageCache::Warm)?;
        let (done, stats, errors) = self.decode(&round.to_string(), timing.settings[0], ROUND_LENGTHS)?;
        let sample = Sample { round, patches: stats.tiles.total(), wall_s: done.wall_s, cpu_s: done.cpu_s };
        timing.builder.add(sample, resident, errors);
        timing.stats += stats;
        Ok(())
    }
}
