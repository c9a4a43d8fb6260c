//! Aperio SVS, as the ScanScope, AT2 and GT450 scanners write it. Motic's scanners copy its layout and fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use slidegate_core::{Mpp, Result, TileIndex, TiledImage, limits};
use tiff::tags::Tag;

use crate::file::Directory;
use crate::slide::Builder;

pub(crate) fn read(chain: &[Directory], slide: &mut Builder) -> Result<()> {
    read_description(&chain[0].text(Tag::ImageDescription)?, slide)?;

    let mut tiled = Vec::new();
    for (index, directory) in chain.iter().enumerate().skip(1) {
        match associated_name(index, directory)? {
            Some(name) => slide.associate(name, directory)?,
            None if directory.is_tiled() => tiled.push(directory),
            None => slide.ignore(directory),
        }
    }
    let levels = levels_of_plane(&chain[0], &tiled, slide)?;
    push_level(levels[0], None, slide)?;
    for level in slide.reductions(levels[0], &levels[1..])? {
        push_level(level.directory, level.downsample, slide)?;
    }
    Ok(())
}

/// The wanted focal plane's directories, level 0's first. A z-stack repeats each level for each plane, in one order.
fn levels_of_plane<'d, 'f>(
    first: &'d Directory<'f>,
    others: &[&'d Directory<'f>],
    slide: &mut Builder,
) -> Result<Vec<&'d Directory<'f>>> {
    let (full, all) = (first.size()?, [&[first], others].concat());
    let mut by_size: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &directory in &all {
        let size = directory.size()?;
        by_size.entry((size != full, size.width, size.height)).or_default().push(directory);
    }
    let planes = by_size.values().next().map_or(1, Vec::len);
    slide.info.focal_planes = planes as u32;
    slide.part.check(&slide.info)?;
    if planes == 1 {
        return Ok(all);
    }
    let (focal, mut levels) = (slide.part.plane.focal as usize, Vec::new());
    for ((_, width, height), stack) in by_size {
        if stack.len() == planes {
            levels.push(stack[focal]);
        } else {
            let count = stack.len();
            slide.warn(format!(
                "the level of {width} x {height} is left out: it has {count} of {planes} focal planes"
            ));
        }
    }
    let own = levels[0].text(Tag::ImageDescription)?;
    if let Some((_, offset)) = pairs(&own).find(|(key, _)| *key == "OffsetZ") {
        slide.info.properties.insert("aperio.OffsetZ".to_owned(), offset.to_owned());
    }
    Ok(levels)
}

fn push_level(directory: &Directory, downsample: Option<f64>, slide: &mut Builder) -> Result<()> {
    let mut image = slide.next_level(directory)?;
    let (level, total, finer) =
        (slide.levels.len(), image.grid.pixels(), slide.levels.last().map(Arc::clone));
    // Some ScanScope slides in TCGA have tiles of length zero where there is tissue.
    let empty = total - image.stored_tiles().count() as u64;
    if empty > 0 {
        let remedy = if level == 0 { "read as the fill colour" } else { "are rebuilt from the finer level" };
        slide.warn(format!("level {level}: {empty} of {total} tiles have zero length, and {remedy}"));
    }
    let scrambled = finer.as_ref().map_or(0, |finer| drop_tiles_above_holes(&mut image, finer));
    if scrambled > 0 {
        slide.warn(format!(
            "level {level}: {scrambled} of {total} tiles lie above a zero-length tile, where the scanner scrambles \
             them, and are rebuilt from the finer level"
        ));
    }
    image.rebuild_from = finer.filter(|_| empty + scrambled > 0);
    slide.push_level(image, downsample);
    Ok(())
}

/// Makes the tiles of `image` absent that cover an absent tile of `finer`, and counts them.
fn drop_tiles_above_holes(image: &mut TiledImage, finer: &TiledImage) -> u64 {
    // Sizes are rounded down, so only the whole ratio keeps the edges of the two grids together.
    let factor = (f64::from(finer.size.width) / f64::from(image.size.width)).max(1.0);
    let factor = if (factor / factor.round() - 1.0).abs() < 0.02 { factor.round() } else { factor };
    let below = |index: u32, step: u32, fine_step: u32, count: u32| {
        let edge = |index: u32| f64::from(index) * f64::from(step) * factor / f64::from(fine_step);
        edge(index) as u32..(edge(index + 1).ceil() as u32).min(count)
    };
    let is_above_hole = |&tile: &u64| {
        let (column, row) = image.position(tile);
        let columns = below(column, image.tile.width, finer.tile.width, finer.grid.width);
        below(row, image.tile.height, finer.tile.height, finer.grid.height).any(|row| {
            columns.clone().filter_map(|column| finer.tile_at(column, row)).any(|tile| !finer.is_stored(tile))
        })
    };
    let scrambled: Vec<_> = image.stored_tiles().filter(is_above_hole).collect();
    let streams = image.encoding.streams();
    if let TileIndex::Dense(extents) = &mut image.index {
        for &tile in &scrambled {
            extents[tile as usize * streams..][..streams].iter_mut().for_each(|extent| extent.len = 0);
        }
    }
    scrambled.len() as u64
}

fn associated_name(index: usize, directory: &Directory) -> Result<Option<&'static str>> {
    // A ScanScope names the image on its description's second line: "label 387x463".
    let description = directory.text(Tag::ImageDescription)?;
    let word = description.lines().nth(1).and_then(|line| line.split_whitespace().next());
    Ok(match (word, directory.subfile_type()?) {
        (Some("label"), _) => Some("label"),
        (Some("macro"), _) | (_, 9) => Some("macro"),
        _ if directory.is_tiled() => None,
        _ if index == 1 => Some("thumbnail"),
        // The GT450 writes no description, so only NewSubfileType tells label from macro.
        (_, 1) => Some("label"),
        _ => None,
    })
}

fn pairs(description: &str) -> impl Iterator<Item = (&str, &str)> {
    let fields = description.split('|').skip(1).filter_map(|pair| pair.split_once('='));
    fields.map(|(key, value)| (key.trim(), value.trim()))
}

fn read_description(description: &str, slide: &mut Builder) -> Result<()> {
    for (key, value) in pairs(description) {
        slide.info.properties.insert(format!("aperio.{key}"), value.to_owned());
        limits::PROPERTIES.check(slide.info.properties.len() as u64)?;
    }
    if let Some(power) = slide.info.properties.get("aperio.AppMag").cloned() {
        slide.info.set_objective_power(&power);
    }
    let Some(text) = slide.info.properties.get("aperio.MPP").cloned() else { return Ok(()) };
    // A ScanScope writes the number in its workstation's locale.
    slide.info.mpp = text.replace(',', ".").parse().ok().and_then(|mpp| Mpp::new(mpp, mpp));
    if slide.info.mpp.is_none() {
        slide.warn(format!("MPP {text:?} is not a positive number, so the scale is unknown"));
    } else if text.contains(',') {
        slide.warn(format!("MPP {text:?} is read as having a decimal comma"));
    }
    Ok(())
}
