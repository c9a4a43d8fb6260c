//! What holds for any region of any slide, however it is asked for.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Options, Region, Slide};

use crate::common::{self, fixture, open, scatter};
use crate::{crop, whole};

/// Regions whose edges lie on a tile's edge, or a pixel to either side of it.
fn at_seams(slide: &Slide, count: usize, random: &mut ChaCha8Rng) -> Vec<Region> {
    let mut one = || {
        let index = random.random_range(..slide.info().levels.len());
        let (level, tile) = (slide.info().levels[index], slide.info().levels[index].tile.unwrap());
        let [(x, width), (y, height)] =
            [(level.width, tile.width), (level.height, tile.height)].map(|(side, step)| {
                let seam = (random.random_range(..=side.div_ceil(step)) * step).min(side);
                (
                    i64::from(seam) + random.random_range(-1..=1),
                    [1, 2, step - 1, step, step + 1][random.random_range(0..5)],
                )
            });
        Region::new(index as u32, x, y, width, height)
    };
    (0..count).map(|_| one()).collect()
}

/// Tiles are decoded only as far as a read needs, so this also holds every partial decode to the full one.
#[test]
fn any_region_equals_the_crop_of_its_level_whether_batched_alone_or_cached() {
    let mut random = ChaCha8Rng::seed_from_u64(6);
    for entry in common::readable().filter(|entry| !entry.name.starts_with("leica")) {
        let (name, path) = (&entry.name, fixture(&entry.name).path);
        let slide = open(&path, Options::default().threads(3));
        let levels: Vec<_> = (0..slide.info().levels.len()).map(|level| whole(&slide, level)).collect();
        let regions = [scatter(&slide, 16, random.random()), at_seams(&slide, 8, &mut random)].concat();
        let batch = slide.read(&regions).unwrap();
        // From less than one tile to all of them.
        let cached =
            open(&path, Options::default().threads(1).tile_cache_bytes(1 << random.random_range(15..25)));
        let parts = regions.chunks(random.random_range(4..12)).map(|part| cached.read(part).unwrap());
        let (pixels, statuses): (Vec<_>, Vec<_>) =
            parts.map(|part| (part.pixels, part.outcome.statuses)).unzip();
        assert!(
            pixels.concat() == batch.pixels && statuses.concat() == batch.outcome.statuses,
            "{name} cached"
        );
        for (index, region) in regions.iter().enumerate() {
            let (right, alone) =
                (crop(&levels[region.level as usize], region), slide.read(&[*region]).unwrap());
            assert!(batch.patch(index) == right, "{name} in a batch at {region:?}");
            assert!(alone.pixels == right, "{name} alone at {region:?}");
            assert_eq!(alone.outcome.statuses[0], batch.outcome.statuses[index], "{name} at {region:?}");
        }
    }
}
