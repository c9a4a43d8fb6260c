//! The restart intervals of an NDPI, which are cropped to their windows and may be reduced.

use std::sync::Arc;

use rand::Rng;
use rand::seq::IndexedRandom;
use slidegate_core::TiledImage;
use slidegate_fixtures::Store;

use crate::rig::{self, assert_agrees, cases, seeded};

const SLIDES: [&str; 3] = ["ndpi-columns", "ndpi-422", "ndpi-420"];

fn path(name: &str) -> std::path::PathBuf {
    Store::from_env().obtain(name, 1).unwrap().path
}

#[test]
fn any_window_at_any_reduction_equals_the_cpu() {
    let random = &mut seeded(1);
    for name in SLIDES {
        let levels = rig::levels(&path(name));
        let reduced = |reduction| {
            let mut level = TiledImage::clone(&levels[0]);
            level.encoding.reduction = reduction;
            for size in [&mut level.size, &mut level.tile] {
                (size.width, size.height) = (size.width / reduction, size.height / reduction);
            }
            Arc::new(level)
        };
        for image in [1, 2, 4, 8].map(reduced) {
            let wanted = rig::parts(&image, rig::some_tiles(&image, 8), random);
            let stats =
                assert_agrees(&format!("{name} at 1/{}", image.encoding.reduction), &image, &wanted, &[], 0);
            assert_eq!((stats.tiles.gpu, stats.bytes.host), (wanted.len() as u64, 0));
        }
    }
}

#[test]
fn corrupted_intervals_fail_as_they_do_on_the_cpu() {
    let (random, mut failed) = (&mut seeded(2), 0);
    for case in 0..cases(3) {
        let sound = path(SLIDES[case % SLIDES.len()]);
        let (mut bytes, base) = (std::fs::read(&sound).unwrap(), &rig::levels(&sound)[0]);
        let tiles = rig::some_tiles(base, 16);
        for extent in tiles.iter().map(|&tile| base.extent(tile, 0).unwrap()) {
            let data = &mut bytes[extent.offset as usize + 2..][..extent.len as usize - 2];
            let at = random.random_range(..data.len());
            let end = random.random_range(at..data.len());
            match random.random_range(0..4) {
                0 => data[at] ^= 1 << random.random_range(0..8),
                1 => random.fill(&mut data[at..end]),
                2 => data[at..end].fill(*[0, 0xFF, 0xAA].choose(random).unwrap()),
                _ => {}
            }
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        for image in &rig::levels(file.path())[..2] {
            let wanted = rig::parts(image, tiles.iter().copied(), random);
            for (found, &part) in rig::on_gpu(image, &wanted, &[]).0.into_iter().zip(&wanted) {
                failed += usize::from(found.is_err());
                assert!(found.ok() == rig::on_cpu(image, part).ok(), "case {case}, {part:?}");
            }
        }
    }
    assert!(failed > cases(3) * 8, "only {failed} failed");
}
