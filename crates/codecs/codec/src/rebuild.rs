//! Makes a tile that a coarser level lacks from the level below it. Aperio scanners leave such holes.

use slidegate_core::{Error, Plan, PlannedTile, Rect, Result, TiledImage, limits, memory};

use crate::Planes;

/// However small a tile is, fetching it costs about as much as this many pixels.
const LEAST_TILE_PIXELS: u64 = 4096;

/// Decodes a tile of the finer level, which may be rebuilt in its turn, and lends out its planes.
type DecodeFiner<'a> = dyn FnMut(&PlannedTile, &mut u64, &mut dyn FnMut(Planes<'_>)) -> Result<()> + 'a;

/// The visible part of `tile` as packed RGB8: each pixel is the mean of the finer pixels that it covers.
pub(crate) fn rebuild(
    image: &TiledImage,
    finer: &TiledImage,
    tile: u64,
    fill: [u8; 3],
    rebuilt: &mut u64,
    decode: &mut DecodeFiner<'_>,
) -> Result<Vec<u8>> {
    let (column, row) = image.position(tile);
    let size = image.visible(tile);
    // The finer level's pixel at which each of this tile's pixels starts, and where the last one ends.
    let (left, top) = (column * image.tile.width, row * image.tile.height);
    let across: Vec<_> = (left..=left + size.width).map(|x| image.corner_in(finer, x, top)[0]).collect();
    let down: Vec<_> = (top..=top + size.height).map(|y| image.corner_in(finer, left, y)[1]).collect();
    let span = |edges: &[u64]| (edges[edges.len() - 1] - edges[0]) as u32;
    let region = image.region_in(finer, tile, Rect::whole(size));
    limits::TILE_PIXELS
        .check(region.size().pixels())
        .map_err(|error| error.context("rebuilding the tile"))?;
    let plan = Plan::of_region(finer, region).map_err(Error::caused_by_file)?;
    // Holes under holes multiply the work, level by level.
    *rebuilt += (plan.tiles.len() + plan.fills.len()) as u64 * finer.tile.pixels().max(LEAST_TILE_PIXELS);
    limits::REBUILD_PIXELS.check(*rebuilt)?;

    let mut source = memory::zeroed(region.size().rgb_bytes())?;
    source.as_chunks_mut().0.fill(fill);
    for planned in &plan.tiles {
        decode(planned, rebuilt, &mut |planes| {
            for copy in plan.placements_of(planned) {
                planes.write_rgb(copy.from, &mut source, region.width, copy.to, fill);
            }
        })
        .map_err(|error| finer.blame(planned.tile, error).context("rebuilding it from the finer level"))?;
    }

    let mean = |x: &[u64], y: &[u64]| {
        let cell = Rect {
            x: (x[0] - across[0]) as u32,
            y: (y[0] - down[0]) as u32,
            width: span(x),
            height: span(y),
        };
        let pixels = cell.rows(region.width).flat_map(|row| source[row].as_chunks::<3>().0);
        let sums = pixels.fold([0u64; 3], |sums, pixel| [0, 1, 2].map(|c| sums[c] + u64::from(pixel[c])));
        let count = u64::from(cell.width) * u64::from(cell.height);
        sums.map(|sum| ((sum + count / 2) / count) as u8)
    };
    let mut pixels = memory::zeroed(size.rgb_bytes())?;
    let means = down.windows(2).flat_map(|y| across.windows(2).map(move |x| mean(x, y)));
    pixels.as_chunks_mut().0.iter_mut().zip(means).for_each(|(pixel, mean)| *pixel = mean);
    Ok(pixels)
}
