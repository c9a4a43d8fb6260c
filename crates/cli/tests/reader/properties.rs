//! What holds for any region of any slide, however it is asked for.

use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use slidegate::{Options, PatchStatus, Region, Size, Slide, Target};
use slidegate_core::{ColourTag, Compression, Encoding, Extent, Patch, TileIndex, TiledImage};
use slidegate_engine::{Engine, Level, Settings};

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
                    [1, 2, step - 1, step, step + 1][random.random_range(0..5)].max(1),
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
    for entry in common::readable().filter(|entry| entry.group != "fallback") {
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

#[test]
fn a_patch_is_the_same_alone_and_in_any_mixed_batch() {
    for options in [Options::default().threads(3), Options::default().tile_cache_bytes(1 << 20)] {
        common::mixed::a_patch_is_the_same_alone_and_in_any_mixed_batch(options, false, 12);
    }
}

#[test]
fn a_rebuilt_tile_is_filled_exactly_where_the_finer_tiles_are_absent() {
    // A level-1 tile covers two by two of level 0, and one of those is absent too.
    let encoding = Encoding::new(Compression::None, ColourTag::Grey);
    let mut coarse = slidegate_codec::single_tile(vec![9; 16], Size::new(4, 4), encoding);
    let [stored, absent] = [16, 0].map(|len| Extent { offset: 0, len, source: 0 });
    let index = TileIndex::Dense(vec![stored, stored, stored, absent]);
    coarse.rebuild_from =
        Some(Arc::new(TiledImage { size: Size::new(8, 8), grid: Size::new(2, 2), index, ..coarse.clone() }));
    coarse.index = TileIndex::Dense(vec![absent]);
    let regions = [(0, 0, 4, 2), (0, 0, 3, 3), (3, 3, 1, 1)]
        .map(|(x, y, width, height)| Region::new(0, x, y, width, height));
    let (patches, mut pixels) = (Patch::pack(&regions).unwrap(), [0; 3 * 18]);
    let level = Level::on_cpu(Arc::new(coarse));
    let outcome =
        Engine::new(Settings::default()).read_level(&level, &patches, Target::Host(&mut pixels)).unwrap();
    assert_eq!(outcome.statuses, [PatchStatus::Complete, PatchStatus::Filled, PatchStatus::Filled]);
    assert!(pixels[..3 * 16] == [9; 3 * 16] && pixels[3 * 16..] == [255; 6]);
}
