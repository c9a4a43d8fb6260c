//! Draws a seeded sample of one kind's slides, and estimates from it how much tissue the kind holds.
//!
//! A slide is drawn in proportion to its area, since that is its share of the work. The draws are evenly spaced over
//! the slides in order of scale and size, so that even a few of them hold each scale in about its share.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Corner, GridOptions, Interrupt, Mpp, Options, PatchSpec, Reader, Scale, Size};
use slidegate_evidence::{KindStock, ScaleCount, Storage};
use slidegate_storage::is_address;

use super::stock::{StockedSlide, UnreadableList};
use crate::clock::cpu_seconds;
use crate::protocol::cohort::Survey;
use crate::user_slides::{self, UserSlide};
use crate::{Experiment, derive_seed};

/// Once the timed slides of a kind are surveyed, no other is begun after this long. Only slides with no pyramid
/// take so long.
const SURVEY_TIME: Duration = Duration::from_secs(15);

/// What `statfs` calls NFS, SMB, SMB2, CIFS, FUSE, Lustre, GPFS, CephFS and BeeGFS.
const NETWORK_FILE_SYSTEMS: [u32; 9] = [
    0x6969,
    0x517b,
    0xfe53_4d42,
    0xff53_4d42,
    0x6573_5546,
    0x0bd0_0bd0,
    0x4750_4653,
    0x00c3_6400,
    0x1983_0326,
];

/// The slides that are timed for one kind.
#[derive(Clone)]
pub(crate) struct KindSample {
    /// Such as `aperio-jpeg`.
    pub name: String,
    pub(super) storage: Storage,
    pub(super) slides: Vec<SampledSlide>,
}

#[derive(Clone)]
pub(super) struct SampledSlide {
    pub slide: UserSlide,
    pub bytes: u64,
    pub survey: Survey,
}

/// What finding one slide's tissue gave and took.
struct Tissue {
    grid: Vec<Corner>,
    size: Size,
    cpu_s: f64,
}

/// A slide that opened, and cannot be read after all.
struct UnreadableSlide {
    index: usize,
    error: slidegate::Error,
}

fn storage_of(path: &Path) -> Storage {
    if is_address(path) {
        let is_web = path.to_string_lossy().to_lowercase().starts_with("http");
        return if is_web { Storage::Http } else { Storage::S3 };
    }
    let is_mounted =
        rustix::fs::statfs(path).is_ok_and(|facts| NETWORK_FILE_SYSTEMS.contains(&(facts.f_type as u32)));
    if is_mounted { Storage::Mounted } else { Storage::Local }
}

/// How often each of `areas` is hit by `count` evenly spaced points, of which the first lies at `offset` of a space.
fn draw(areas: &[f64], count: usize, offset: f64) -> BTreeMap<usize, usize> {
    let space = areas.iter().sum::<f64>() / count as f64;
    let (mut hits, mut slide, mut end) = (BTreeMap::new(), 0, areas[0]);
    for point in (0..count).map(|index| (index as f64 + offset) * space) {
        while point >= end && slide + 1 < areas.len() {
            slide += 1;
            end += areas[slide];
        }
        *hits.entry(slide).or_default() += 1;
    }
    hits
}

/// At most `count` slides, each with the share of the whole area that it stands for.
fn shares(areas: &[f64], count: usize, offset: f64) -> BTreeMap<usize, f64> {
    if areas.len() <= count {
        let total: f64 = areas.iter().sum();
        return areas.iter().map(|area| area / total).enumerate().collect();
    }
    draw(areas, count, offset).into_iter().map(|(slide, hits)| (slide, hits as f64 / count as f64)).collect()
}

fn scales(slides: &[StockedSlide]) -> Vec<ScaleCount> {
    let mut counts = BTreeMap::new();
    for slide in slides {
        let hundredths = slide.mpp.map(|mpp| (mpp.x * 100.0).round() as u32);
        *counts.entry((hundredths.is_none(), hundredths)).or_default() += 1;
    }
    let scale = |((_, hundredths), slides): ((bool, Option<u32>), usize)| ScaleCount {
        mpp: hundredths.map(|hundredths| f64::from(hundredths) / 100.0),
        slides,
    };
    counts.into_iter().map(scale).collect()
}

pub(super) struct Sampler<'a> {
    pub experiment: &'a Experiment,
    pub stop: &'a AtomicBool,
    pub unreadable: UnreadableList<'a>,
    /// The names that sampled slides have been given.
    pub names: HashSet<String>,
}

impl Sampler<'_> {
    fn target(&self) -> Mpp {
        Mpp { x: self.experiment.loader.mpp, y: self.experiment.loader.mpp }
    }

    fn find_tissue(&self, reader: &Reader, stocked: &StockedSlide) -> slidegate::Result<Tissue> {
        let (began, side) = (cpu_seconds(), self.experiment.matrix.patch);
        let slide = reader.open(&stocked.path)?.with_mpp(stocked.mpp.or(Some(self.target())));
        let spec = PatchSpec::new(Size::new(side, side)).scale(Scale::Mpp(self.target()));
        let grid = slide.tissue_grid(&spec, GridOptions::default(), &Interrupt::default())?;
        Ok(Tissue { grid, size: slide.info().levels[0].size(), cpu_s: cpu_seconds() - began })
    }

    fn sampled(
        &mut self,
        stocked: &StockedSlide,
        tissue: &Tissue,
        share: f64,
    ) -> slidegate::Result<SampledSlide> {
        let UnreadableList { disclose, tell, .. } = &mut self.unreadable;
        let slide = user_slides::identify(&stocked.path, *disclose, &mut self.names, *tell)?;
        // A slide with no tissue is read at its corner, and hardly ever.
        let grid = if tissue.grid.is_empty() { vec![[0, 0]] } else { tissue.grid.clone() };
        let mpp = stocked.mpp.unwrap_or(self.target());
        let weight = share * grid.len() as f64 / stocked.area.max(1.0);
        let survey =
            Survey { grid, size: [tissue.size.width, tissue.size.height], mpp: [mpp.x, mpp.y], weight };
        Ok(SampledSlide { slide, bytes: stocked.bytes, survey })
    }

    /// `known` holds the tissue that earlier tries found.
    fn try_sample(
        &mut self,
        slides: &[StockedSlide],
        known: &mut HashMap<PathBuf, Tissue>,
    ) -> Result<(KindStock, KindSample), UnreadableSlide> {
        let StockedSlide { format, codec, .. } = &slides[0];
        let name = codec.map_or_else(|| format.clone(), |codec| format!("{format}-{codec}"));
        let mut random =
            ChaCha8Rng::seed_from_u64(derive_seed(self.experiment.seed, format!("sample/{name}")));
        let (plan, areas) = (&self.experiment.archive, Vec::from_iter(slides.iter().map(|slide| slide.area)));
        let total_area: f64 = areas.iter().sum();

        let mut timed = shares(&areas, plan.sample, random.random());
        // Where one slide takes several draws, others join it, so that damage to it leaves something to time.
        while timed.len() < plan.sample.min(slides.len()) {
            let slide = random.random_range(0..slides.len());
            timed.entry(slide).or_insert(areas[slide] / total_area);
        }
        let mut surveyed = Vec::from_iter(shares(&areas, plan.surveyed, random.random()));
        surveyed.shuffle(&mut random);

        let (reader, started) = (Reader::new(Options::default()), Instant::now());
        let needed = timed.len() + 1;
        for (count, &index) in timed.keys().chain(surveyed.iter().map(|(index, _)| index)).enumerate() {
            if count >= needed && (started.elapsed() > SURVEY_TIME || self.stop.load(Ordering::Relaxed)) {
                break;
            }
            if !known.contains_key(&slides[index].path) {
                let tissue = self
                    .find_tissue(&reader, &slides[index])
                    .map_err(|error| UnreadableSlide { index, error })?;
                known.insert(slides[index].path.clone(), tissue);
            }
        }
        surveyed.retain(|(index, _)| known.contains_key(&slides[*index].path));
        let surveyed_share: f64 = surveyed.iter().map(|(_, share)| share).sum();
        let total = |of_slide: fn(&Tissue) -> f64| {
            let per_area =
                |&(index, share): &(usize, f64)| share * of_slide(&known[&slides[index].path]) / areas[index];
            total_area * surveyed.iter().map(per_area).sum::<f64>() / surveyed_share
        };
        let stock = KindStock {
            name: name.clone(),
            format: format.clone(),
            codec: *codec,
            slides: slides.len(),
            bytes: slides.iter().map(|slide| slide.bytes).sum(),
            scales: scales(slides),
            surveyed: surveyed.len(),
            patches: total(|tissue| tissue.grid.len() as f64).round() as u64,
            tissue_cpu_s: total(|tissue| tissue.cpu_s),
        };

        let mut sample = Vec::new();
        for (index, share) in timed {
            let tissue = &known[&slides[index].path];
            sample.push(
                self.sampled(&slides[index], tissue, share)
                    .map_err(|error| UnreadableSlide { index, error })?,
            );
        }
        let storages = sample.iter().map(|slide| storage_of(&slide.slide.path));
        Ok((stock, KindSample { name, storage: storages.max().unwrap_or_default(), slides: sample }))
    }

    /// The stock and the sample of `slides`, which are of one kind. `None` if none of them can be read after all.
    pub fn sample(&mut self, mut slides: Vec<StockedSlide>) -> Result<Option<(KindStock, KindSample)>> {
        let scale = |slide: &StockedSlide| slide.mpp.map(|mpp| (mpp.x.log2() * 4.0).round() as i32);
        slides.sort_by(|a, b| scale(a).cmp(&scale(b)).then(a.area.total_cmp(&b.area)));
        let mut known = HashMap::new();
        while !slides.is_empty() {
            match self.try_sample(&slides, &mut known) {
                Ok(sampled) => return Ok(Some(sampled)),
                Err(UnreadableSlide { index, error }) => {
                    self.unreadable.add(&slides.remove(index).path, error)?
                }
            }
        }
        Ok(None)
    }
}

#[test]
fn a_slide_is_drawn_in_proportion_to_its_area_whatever_the_seed() {
    let areas = [vec![1.0; 500], vec![250.0; 2], vec![1000.0]].concat();
    for offset in [0.0, 0.3, 0.999] {
        let shares = shares(&areas, 4, offset);
        let of = |slides: std::ops::Range<usize>| shares.range(slides).map(|(_, share)| share).sum::<f64>();
        assert_eq!([of(0..500), of(500..502), of(502..503)], [0.25, 0.25, 0.5]);
    }
    assert_eq!(Vec::from_iter(shares(&[1.0, 3.0], 4, 0.5)), [(0, 0.25), (1, 0.75)]);
}
