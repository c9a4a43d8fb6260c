//! Seeded damage to every generated fixture gives no crash and no hang, in 2 GB of address space.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{ErrorKind, Options, Reader, Region, Result, ToSrgb};
use slidegate_libraries::Group;

use crate::alone::{alone, cap, watchdog};
use crate::common::{self, fixture};

/// The mutations of an ordinary run, which leaves out the large fixtures. `SLIDEGATE_MUTATIONS` asks for more,
/// and `SLIDEGATE_MUTATED` for only the fixtures whose names start with it.
const QUICK: usize = 400;

/// A file of a fixture.
struct Original {
    name: PathBuf,
    bytes: Vec<u8>,
    /// Places in tags, tables and XML, and the starts of streams. Most bytes are pixels, which steer little.
    structure: Vec<usize>,
    streams: Vec<usize>,
}

impl Original {
    fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let places = |test: fn(&[u8]) -> bool| {
            bytes.windows(3).enumerate().filter(|(_, three)| test(three)).map(|(at, _)| at).collect()
        };
        let structure = places(|three| matches!(three, [1..=255, 0, 0] | [0, 0, 1..=255] | [b'=', b'"', _]));
        let streams = places(|three| matches!(three, [0xFF, 0xD8 | 0x4F, 0xFF]));
        Self { name: path.file_name().unwrap().into(), bytes, structure, streams }
    }

    fn mutated(&self, random: &mut ChaCha8Rng) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for _ in 0..random.random_range(1..=3) {
            let near = match random.random_range(0..10) {
                0..6 => {
                    self.structure.choose(random).map(|at| (at + random.random_range(0..8)).saturating_sub(4))
                }
                6..9 => self.streams.choose(random).map(|at| at + random.random_range(0..200)),
                _ => None,
            };
            let at = near.unwrap_or(random.random_range(..self.bytes.len())).min(bytes.len());
            let len = random.random_range(1..600).min(bytes.len() - at);
            let word = [0, 1, 0x7FFF, 0xFFFF, 1 << 24, u32::MAX >> 1, u32::MAX, random.random()];
            let word = word.choose(random).unwrap().to_le_bytes();
            let run = &mut bytes[at..at + len];
            match random.random_range(0..16) {
                0..5 => run.iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
                5..9 => run.iter_mut().take(1).for_each(|byte| *byte = random.random()),
                9..12 => run.iter_mut().zip(word).for_each(|(byte, new)| *byte = new),
                12 => run.fill(0),
                13 => {
                    run.copy_from_slice(&self.bytes[random.random_range(..=self.bytes.len() - len)..][..len])
                }
                14 => drop(bytes.drain(at..at + len)),
                _ => bytes.truncate(at),
            }
        }
        bytes
    }
}

/// Asks a slide for all that it has, and gives the first error among the answers.
fn exercise(reader: &Reader, path: &Path) -> Result<Result<()>> {
    let slide = reader.open(path)?;
    serde_json::to_string(slide.info()).unwrap();
    let mut answers = Vec::new();
    for (index, level) in (0..).zip(&slide.info().levels) {
        let (right, bottom) = (i64::from(level.width), i64::from(level.height));
        let most = Region::new(index, 0, 0, level.width.clamp(1, 640), level.height.clamp(1, 480));
        for region in [most, Region::new(index, right - 20, bottom - 20, 40, 40)] {
            answers.push(slide.read(&[region]).and_then(|batch| batch.outcome.check()));
        }
    }
    answers.extend(slide.info().associated.iter().map(|name| slide.associated(name).map(drop)));
    let convert = |profile: Vec<u8>| ToSrgb::new(&profile)?.apply(&mut [0, 128, 255]);
    answers.push(slide.icc_profile().and_then(|profile| profile.map_or(Ok(()), convert)));
    Ok(answers.into_iter().collect())
}

#[test]
fn mutated_fixtures_give_no_crash_and_no_hang() {
    common::need(Group::OpenSlide);
    alone(|| {
        let count = std::env::var("SLIDEGATE_MUTATIONS").map_or(QUICK, |count| count.parse().unwrap());
        let prefix = std::env::var("SLIDEGATE_MUTATED").unwrap_or_default();
        let wanted = |entry: &&slidegate_fixtures::Entry| {
            !entry.public && (!entry.base || count > QUICK) && entry.name.starts_with(&prefix)
        };
        let entries = slidegate_fixtures::catalogue().iter().filter(wanted);
        let fixtures: Vec<_> = entries.map(|entry| (&entry.name, fixture(&entry.name).path)).collect();
        let readers =
            [0, 1 << 20].map(|cache| Reader::new(Options::default().threads(2).tile_cache_bytes(cache)));
        cap(libc::RLIMIT_AS, 2_000_000_000);

        let mut tally = BTreeMap::new();
        for (index, (name, path)) in fixtures.iter().enumerate() {
            let listed = path.read_dir().map(|files| files.map(|file| file.unwrap().path()).collect());
            let mut files: Vec<_> = listed.unwrap_or(vec![path.clone()]);
            files.sort();
            let files: Vec<_> = files.iter().map(|file| Original::read(file)).collect();
            for round in 0..(count + index) / fixtures.len() {
                let mut seed = DefaultHasher::new();
                (name, round).hash(&mut seed);
                let mut random = ChaCha8Rng::seed_from_u64(seed.finish());
                // A folder that is not removed is the input of the mutation that failed.
                let (folder, victim) =
                    (tempfile::tempdir().unwrap().keep(), random.random_range(..files.len()));
                for (number, file) in files.iter().enumerate() {
                    let bytes = if number == victim { &file.mutated(&mut random) } else { &file.bytes };
                    fs::write(folder.join(&file.name), bytes).unwrap();
                }
                let slide = if path.is_dir() { folder.clone() } else { folder.join(&files[0].name) };
                if name.starts_with("ndpi") && round % 4 == 3 {
                    // Only in a file past 4 GB are the high halves of its values read.
                    fs::File::options().write(true).open(&slide).unwrap().set_len(1 << 32).unwrap();
                }
                eprintln!("mutation {round} of {name}: {}", slide.display());
                watchdog(20);
                let outcome = match exercise(&readers[round % 2], &slide) {
                    Ok(Ok(())) => "read",
                    Ok(Err(error)) | Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                        panic!("{error}")
                    }
                    Ok(Err(_)) => "opened, with errors in reading",
                    Err(_) => "refused",
                };
                *tally.entry(outcome).or_insert(0) += 1;
                fs::remove_dir_all(folder).unwrap();
            }
        }
        println!("{count} mutations of {} fixtures: {tally:?}", fixtures.len());
        assert_eq!(tally.values().sum::<usize>(), count);
        assert!(tally.len() == 3 && tally.values().all(|&outcomes| outcomes > count / 20), "{tally:?}");
    });
}
