//! Streams the per-frame sequence of a sparsely tiled instance, keeping a few numbers for each frame.

use std::collections::HashMap;

use dicom_dictionary_std::tags;
use slidegate_core::{Error, Result, limits, memory};

use crate::attributes::Attributes;
use crate::instance::Instance;
use crate::walk::{Element, Scope, Walker};

/// Where the file puts a frame.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    /// The first pixel's column and row, counted from 1.
    pub column: Option<i32>,
    pub row: Option<i32>,
    /// Microns above the glass.
    pub z: f64,
    /// An index into [`OpticalPaths::names`].
    pub path: u32,
}

/// Numbers optical path identifiers in the order that they are met.
#[derive(Default)]
pub(crate) struct OpticalPaths {
    pub names: Vec<String>,
    numbers: HashMap<String, u32>,
}

impl OpticalPaths {
    pub fn number(&mut self, name: &str) -> Result<u32> {
        if let Some(&number) = self.numbers.get(name) {
            return Ok(number);
        }
        let number = self.names.len() as u32;
        limits::DIRECTORIES.check(number.into())?;
        self.names.push(name.to_owned());
        self.numbers.insert(name.to_owned(), number);
        Ok(number)
    }
}

/// One position for each frame, or none at all if the instance states none.
pub(crate) fn read(instance: &Instance, paths: &mut OpticalPaths) -> Result<Vec<Position>> {
    let shared = instance.shared(tags::PLANE_POSITION_SLIDE_SEQUENCE).filter(|_| instance.frames == 1);
    let from_shared = |tag| shared?.text(tag)?.parse().ok();
    let default = Position {
        column: from_shared(tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX),
        row: from_shared(tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX),
        z: instance.z(),
        path: paths.number(&instance.default_optical_path())?,
    };
    let mut positions = Vec::new();
    if let Some(sequence) = &instance.header.per_frame {
        Walker::new(&instance.source, sequence.offset).items(sequence, &mut |walker, item| {
            let mut position = default;
            limits::TILE_COUNT.check(positions.len() as u64)?;
            if positions.len() == positions.capacity() {
                let more = positions.len().max(64);
                memory::reserve(&mut positions, more)?;
            }
            read_item(walker, item, &mut position, paths).map(|()| positions.push(position))
        })?;
    }
    if positions.is_empty() {
        positions.push(default);
    }
    if positions.iter().all(|position| position.column.or(position.row).is_none()) {
        return Ok(Vec::new());
    }
    if positions.len() != instance.frames as usize {
        return Err(Error::malformed(format!(
            "NumberOfFrames is {}, but PerFrameFunctionalGroupsSequence has {} items",
            instance.frames,
            positions.len()
        )));
    }
    Ok(positions)
}

fn read_item(
    walker: &mut Walker,
    item: Scope,
    position: &mut Position,
    paths: &mut OpticalPaths,
) -> Result<()> {
    while let Some(element) = walker.next(item)? {
        match element.tag {
            tags::PLANE_POSITION_SLIDE_SEQUENCE | tags::OPTICAL_PATH_IDENTIFICATION_SEQUENCE => {
                walker.items(&element, &mut |walker, item| read_item(walker, item, position, paths))?;
            }
            _ if element.len == Some(0) => {}
            tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX => {
                position.column = Some(signed(walker, &element)?)
            }
            tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX => position.row = Some(signed(walker, &element)?),
            tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM => {
                let z = walker.text(&element)?.parse().ok().filter(|z: &f64| z.is_finite());
                // Adding zero turns -0 into 0, so that the two are one plane.
                position.z = z.ok_or_else(|| element.blame(Error::malformed("it is not a number")))? + 0.0;
            }
            tags::OPTICAL_PATH_IDENTIFIER => position.path = paths.number(&walker.text(&element)?)?,
            _ => walker.skip(&element)?,
        }
    }
    Ok(())
}

fn signed(walker: &mut Walker, element: &Element) -> Result<i32> {
    let bytes = walker.value(element)?.try_into();
    bytes.map(i32::from_le_bytes).map_err(|_| element.blame(Error::malformed("it is not one 32-bit integer")))
}
