//! Leica SCN: scanned regions on a canvas as large as the glass, laid out as OpenSlide lays them out.

use std::collections::BTreeSet;

use slidegate_core::{Area, Error, Rect, Result, Size, SlideInfo, TileIndex, TiledImage, limits};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::leica_xml::{Collection, Dimension, Image};
use crate::properties;
use crate::slide::Builder;

/// Sizes are whole pixels, so the scales of two regions of one level may differ by this share.
const SCALE_TOLERANCE: f64 = 0.02;

/// A scanned region, and its levels in the chosen focal plane.
struct Scan<'a> {
    image: &'a Image,
    levels: Vec<Dimension>,
}

impl Scan<'_> {
    fn nanometres_per_pixel(&self, level: usize) -> f64 {
        self.image.extent[0] as f64 / f64::from(self.levels[level].size.width)
    }
}

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    let description = chain[0].text(Tag::ImageDescription)?;
    let collection = Collection::parse(&description).map_err(|error| error.context("the Leica XML"))?;
    let (brightfield, others): (Vec<_>, Vec<_>) =
        collection.images.iter().partition(|image| image.is_brightfield());
    let (macros, regions): (Vec<_>, Vec<_>) =
        brightfield.into_iter().partition(|image| collection.is_macro(image));
    limits::REGIONS.check(regions.len() as u64)?;
    let planes: BTreeSet<_> =
        regions.iter().flat_map(|image| &image.dimensions).map(|level| level.plane).collect();
    if planes.is_empty() {
        return Err(Error::unsupported(
            "a Leica slide with no brightfield region, such as a fluorescence scan",
        ));
    }
    if !others.is_empty() {
        slide.warn(format!("ignored {} image(s) that are not brightfield", others.len()));
    }
    let plane = slide.choose_focal_plane(&planes)?;
    let scans: Vec<_> = regions.iter().map(|image| Scan { image, levels: image.levels(plane) }).collect();
    let first = &scans[0];
    let is_like_first = |scan: &Scan| {
        let objective = scan.image.properties.get("objective");
        scan.levels.len() == first.levels.len() && objective == first.image.properties.get("objective")
    };
    if !scans.iter().all(is_like_first) {
        return Err(Error::unsupported(
            "Leica regions that differ in their objective or their number of levels",
        ));
    }

    let base = directory(chain, first.levels[0])?;
    slide.info.properties = properties::standard(base)?;
    slide.info.properties.remove("tiff.ImageDescription");
    slide.info.mpp = properties::resolution(base)?;
    slide.info.set_objective_power(first.image.properties.get("objective").map_or("", String::as_str));
    let barcode = collection.barcode.iter().map(|barcode| (&"barcode", barcode));
    for (name, value) in first.image.properties.iter().chain(barcode) {
        slide.info.properties.insert(format!("leica.{name}"), value.clone());
    }
    for level in 0..first.levels.len() {
        push_level(chain, &collection, &scans, level, slide)?;
    }
    for &largest in macros.iter().filter_map(|image| image.dimensions.first()) {
        match directory(chain, largest) {
            Ok(directory) => slide.associate("macro", directory)?,
            Err(error) => slide.insert_associated("macro", Err(error))?,
        }
    }
    Ok(())
}

fn directory<'d, 'f>(chain: &'d [Directory<'f>], dimension: Dimension) -> Result<&'d Directory<'f>> {
    let (number, count) = (dimension.directory, chain.len());
    let missing =
        || Error::malformed(format!("the Leica XML names directory {number}, but the file has {count}"));
    chain.get(number).ok_or_else(missing)
}

fn push_level(
    chain: &[Directory],
    collection: &Collection,
    scans: &[Scan],
    level: usize,
    slide: &mut Builder,
) -> Result<()> {
    let scales = scans.iter().map(|scan| scan.nanometres_per_pixel(level));
    let (scale, first_scale) =
        (scales.clone().fold(f64::INFINITY, f64::min), scans[0].nanometres_per_pixel(level));
    let [width, height] = collection.extent.map(|side| (side as f64 / scale).ceil() as u64);
    if !(scale > 0.0 && width > 0 && height > 0) {
        return Err(Error::malformed(format!("the Leica XML gives level {level} no size")));
    }
    if scales.into_iter().any(|scale| (scale - first_scale).abs() > SCALE_TOLERANCE * first_scale) {
        return Err(Error::unsupported("Leica regions that differ in their scale"));
    }
    limits::IMAGE_SIDE.check(width.max(height))?;
    let mut placed = Vec::new();
    for scan in scans {
        let image = slide.next_level(directory(chain, scan.levels[level])?)?;
        let [x, y] = scan.image.corner.map(|at| (at as f64 / scale) as i64);
        if !(0..width as i64).contains(&x) || !(0..height as i64).contains(&y) {
            return Err(Error::unsupported("a Leica region that starts outside the slide"));
        }
        placed.push((Rect { x: x as u32, y: y as u32, ..Rect::whole(image.size) }, image));
    }
    if level == 0 {
        set_bounds(&mut slide.info, &placed);
    }
    slide.push_level(on_canvas(Size::new(width as u32, height as u32), placed)?, None);
    Ok(())
}

/// OpenSlide's properties for each region's place, and for the rectangle that holds them all.
fn set_bounds(info: &mut SlideInfo, placed: &[(Rect, TiledImage)]) {
    let places = placed.iter().map(|(place, _)| *place);
    let bounds = places.clone().reduce(Rect::union).map(|bounds| ("bounds-".to_owned(), bounds));
    let regions = places.enumerate().map(|(number, place)| (format!("region[{number}]."), place));
    for (prefix, Rect { x, y, width, height }) in regions.chain(bounds) {
        for (name, value) in [("x", x), ("y", y), ("width", width), ("height", height)] {
            info.properties.insert(format!("openslide.{prefix}{name}"), value.to_string());
        }
    }
}

/// Makes one image of regions that start inside a canvas of `size`.
fn on_canvas(size: Size, mut placed: Vec<(Rect, TiledImage)>) -> Result<TiledImage> {
    let first = &placed[0].1;
    if placed.iter().any(|(_, image)| (image.tile, &image.encoding) != (first.tile, &first.encoding)) {
        return Err(Error::unsupported("Leica regions that differ in their tile size or encoding"));
    }
    let columns = placed.iter().map(|(_, image)| image.grid.width).max().unwrap_or(0);
    let (mut areas, mut rows) = (Vec::new(), 0);
    for (place, image) in &placed {
        let (width, height) =
            (place.width.min(size.width - place.x), place.height.min(size.height - place.y));
        areas.push(Area { place: Rect { width, height, ..*place }, first_row: rows });
        rows += image.grid.height;
        limits::TILE_COUNT.check(Size::new(columns, rows).pixels())?;
    }
    let stacked = (placed.len() > 1).then(|| stack(&placed, &areas, columns));
    let (_, first) = placed.swap_remove(0);
    Ok(TiledImage {
        size,
        grid: Size::new(columns, rows),
        index: stacked.unwrap_or(first.index),
        areas,
        ..first
    })
}

/// The index of a grid of `columns` that holds the regions' grids, one below another.
fn stack(placed: &[(Rect, TiledImage)], areas: &[Area], columns: u32) -> TileIndex {
    let mut slots = Vec::new();
    for ((_, image), area) in placed.iter().zip(areas) {
        let streams = image.encoding.streams();
        for tile in image.stored_tiles() {
            let (column, row) = image.position(tile);
            let first_slot =
                (u64::from(area.first_row + row) * u64::from(columns) + u64::from(column)) * streams as u64;
            let extents = (0..streams).map(|stream| image.extent(tile, stream));
            slots.extend((first_slot..).zip(extents).filter_map(|(slot, extent)| Some((slot, extent?))));
        }
    }
    TileIndex::Sparse(slots)
}
