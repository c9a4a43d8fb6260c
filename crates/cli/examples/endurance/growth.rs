//! Ten times the tiles, regions or slides may cost about ten times the CPU time.

use anyhow::Result;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use slidegate::{Reader, Region};

use crate::gauges::cpu_seconds;
use crate::{Run, judge, repeated};

/// The larger job outgrows the processor's caches. Quadratic work would give 100.
const MOST: f64 = 15.0;
const TRIES: usize = 5;

/// Holds `work(1)`, which is ten times `work(0)`, to its share. The two take turns, and each counts at its best.
fn compare(what: &str, mut work: impl FnMut(usize) -> Result<()>) -> Result<bool> {
    let mut best = [f64::MAX; 2];
    for size in [0, 1].repeat(TRIES) {
        let started = cpu_seconds();
        work(size)?;
        best[size] = best[size].min(cpu_seconds() - started);
    }
    let [small, large] = best.map(|seconds| seconds * 1e3);
    Ok(judge(&format!("{what} ({small:.1} ms, then {large:.1} ms)"), large / small, MOST))
}

pub fn in_step(run: &Run) -> Result<bool> {
    println!("\nthe cost of ten times the work");
    let (reader, mut passed) = (Reader::new(run.options()), true);
    let counts = [1600, 16_000].map(|count| run.shrunk(count));
    for (format, name) in [("TIFF", "svs-gt450"), ("DICOM", "dicom-odd-tiles")] {
        let sources = [repeated(name, counts[0])?, repeated(name, counts[1])?];
        let open = |size: usize| reader.open(&sources[size].path);
        passed &= compare(&format!("{format} tiles, opening"), |size| {
            (0..10).try_for_each(|_| Ok(open(size).map(drop)?))
        })?;

        let slides = [open(0)?, open(1)?];
        passed &= compare(&format!("{format} tiles, a pixel of each in one read"), |size| {
            let (grid, tile) = (sources[size].grid, sources[size].tile);
            let corner = |at: u32| {
                Region::new(
                    0,
                    (at % grid.width * tile.width).into(),
                    (at / grid.width * tile.height).into(),
                    1,
                    1,
                )
            };
            run.read(&slides[size], &(0..counts[size] as u32).map(corner).collect::<Vec<_>>()).map(drop)
        })?;

        let regions = run.patches(&slides[1], counts[1], &mut ChaCha8Rng::seed_from_u64(1));
        // Within a few tiles, so that planning and composing are the cost and not decoding.
        let crowded: Vec<_> =
            regions.iter().map(|at| Region { x: at.x % 200, y: at.y % 200, ..*at }).collect();
        passed &= compare(&format!("{format} regions in one read"), |size| {
            run.read(&slides[1], &crowded[..counts[size]]).map(drop)
        })?;

        passed &= compare(&format!("{format} slides open at once"), |size| {
            let slides = (0..counts[size] / 32).map(|_| open(0)).collect::<Result<Vec<_>, _>>()?;
            slides.iter().try_for_each(|slide| run.read(slide, &crowded[..1]).map(drop))
        })?;
    }
    Ok(passed)
}
