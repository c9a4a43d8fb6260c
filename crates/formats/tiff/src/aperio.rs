//! Aperio SVS, as the ScanScope, AT2 and GT450 scanners write it.

use std::sync::Arc;

use slidegate_core::{Mpp, Result, limits};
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
    push_level(&chain[0], None, slide)?;
    for level in slide.reductions(&chain[0], &tiled)? {
        push_level(level.directory, level.downsample, slide)?;
    }
    Ok(())
}

fn push_level(directory: &Directory, downsample: Option<f64>, slide: &mut Builder) -> Result<()> {
    let mut image = slide.next_level(directory)?;
    // Some ScanScope slides in TCGA have tiles of length zero where there is tissue.
    let empty = image.grid.pixels() - image.stored_tiles().count() as u64;
    if empty > 0 {
        image.rebuild_from = slide.levels.last().map(Arc::clone);
        let remedy = if slide.levels.is_empty() {
            "read as the fill colour"
        } else {
            "are rebuilt from the finer level"
        };
        let (level, total) = (slide.levels.len(), image.grid.pixels());
        slide.warn(format!("level {level}: {empty} of {total} tiles have zero length, and {remedy}"));
    }
    slide.push_level(image, downsample);
    Ok(())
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

fn read_description(description: &str, slide: &mut Builder) -> Result<()> {
    for (key, value) in description.split('|').skip(1).filter_map(|pair| pair.split_once('=')) {
        slide.info.properties.insert(format!("aperio.{}", key.trim()), value.trim().to_owned());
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
