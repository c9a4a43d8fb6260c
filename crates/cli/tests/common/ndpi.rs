//! NDPI files with wrong offsets or damaged data. They are read on the CPU, on the simulated driver and on a real GPU.

use slidegate::{Options, PatchStatus, Region};
use tempfile::NamedTempFile;

use super::{fixture, open};

/// It has three intervals of 256 x 8 pixels to a row.
const NAME: &str = "ndpi-columns";
const INTERVALS: usize = 3 * 52;

pub fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

/// Where the first directory has a tag's value, or that value's offset.
pub fn value_of(bytes: &[u8], tag: u16) -> usize {
    (word(bytes, 4) + 2..).step_by(12).find(|&at| bytes[at..].starts_with(&tag.to_le_bytes())).unwrap() + 8
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// Where level 0 lists an interval's offset.
fn hint_of(bytes: &[u8], interval: usize) -> usize {
    word(bytes, value_of(bytes, 65426)) + 4 * interval
}

/// A few pixels of each of `intervals`, on level 0 or on level 1, which is made from it.
fn regions(intervals: impl Iterator<Item = usize>, level: u32) -> Vec<Region> {
    let corner =
        |interval: usize| ((interval % 3 * 256 + 100) as i64 >> level, (interval / 3 * 8) as i64 >> level);
    intervals.map(corner).map(|(x, y)| Region::new(level, x, y, 50, 4)).collect()
}

pub fn wrong_restart_offsets_change_no_pixel(options: Options) {
    let (sound, bytes) =
        (open(&fixture(NAME).path, Options::default()), std::fs::read(fixture(NAME).path).unwrap());
    // One, a few, all but the first, all, and one that is out of order.
    for (case, (wrong, by)) in
        [(40..41, 1), (40..44, -5), (1..INTERVALS, 2), (0..INTERVALS, 7), (40..41, 9000)]
            .into_iter()
            .enumerate()
    {
        let mut bytes = bytes.clone();
        for interval in wrong {
            let at = hint_of(&bytes, interval);
            let moved = (word(&bytes, at) as u32).strict_add_signed(by);
            bytes[at..][..4].copy_from_slice(&moved.to_le_bytes());
        }
        let (file, regions) = (saved(&bytes), regions((37..46).chain([INTERVALS - 1]), case as u32 % 2));
        let found = open(file.path(), options.clone()).read(&regions).unwrap();
        found.outcome.check().unwrap();
        assert!(found.pixels == sound.read(&regions).unwrap().pixels, "case {case}");
    }
}

pub fn a_damaged_interval_fails_alone(options: Options) {
    let mut bytes = std::fs::read(fixture(NAME).path).unwrap();
    let start = |interval| word(&bytes, value_of(&bytes, 273)) + word(&bytes, hint_of(&bytes, interval));
    // The first loses its data. The second run also destroys a marker, and so fails two intervals.
    let runs = [start(38) + 20..start(39) - 20, start(42) - 30..start(42) + 30];
    runs.into_iter().for_each(|run| bytes[run].fill(0));
    let file = saved(&bytes);
    let (damaged, sound) = (open(file.path(), options), open(&fixture(NAME).path, Options::default()));
    for level in [0, 1] {
        let regions = regions(36..46, level);
        let [found, right] = [&damaged, &sound].map(|slide| slide.read(&regions).unwrap());
        for (index, status) in found.outcome.statuses.iter().enumerate() {
            let has_failed = matches!(status, PatchStatus::Failed(error) if error.is_bad_data());
            assert_eq!(
                has_failed,
                [38, 41, 42].contains(&(36 + index)),
                "interval {}: {status:?}",
                36 + index
            );
            assert!(has_failed || found.patch(index) == right.patch(index));
        }
    }
}
