//! A total pixel matrix: one instance or a concatenation of them, and which frame shows which tile.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use dicom_dictionary_std::tags;
use slidegate_core::{Compression, Error, Extent, Result, TileIndex, TiledImage, Unframe, limits, memory};

use crate::attributes::Attributes;
use crate::frames;
use crate::identity::Role;
use crate::instance::Instance;
use crate::positions::{self, OpticalPaths, Position};

/// One focal plane of one optical path.
pub(crate) struct Layer {
    pub optical_path: String,
    /// Microns above the glass.
    pub z: f64,
    frames: Frames,
}

/// Frames count from 0, through all parts of a concatenation.
enum Frames {
    /// A frame for each tile, in order.
    Full(Range<usize>),
    /// Tiles in ascending order, each with its frame.
    Sparse(Vec<(u64, usize)>),
}

/// A frame of a sparse matrix, on the grid.
struct Placed {
    path: u32,
    tile: u64,
    z: f64,
    frame: usize,
}

pub(crate) struct Matrix<'a> {
    /// In order; there is at least one.
    pub parts: Vec<Instance<'a>>,
    /// By optical path in the file's order, then by focal plane upwards; there is at least one.
    pub layers: Vec<Layer>,
}

/// Sorts instances into the groups that make one matrix each.
pub(crate) fn group(instances: Vec<Instance>) -> Vec<Vec<Instance>> {
    let mut groups = Vec::new();
    let mut concatenations: BTreeMap<String, Vec<Instance>> = BTreeMap::new();
    for instance in instances {
        match instance.object().text(tags::CONCATENATION_UID) {
            Some(uid) => concatenations.entry(uid).or_default().push(instance),
            None => groups.push(vec![instance]),
        }
    }
    groups.extend(concatenations.into_values());
    groups
}

impl<'a> Matrix<'a> {
    pub fn new(mut parts: Vec<Instance<'a>>, warnings: &mut Vec<String>) -> Result<Self> {
        parts.sort_by_key(|part| part.count(tags::IN_CONCATENATION_NUMBER).ok());
        let mut matrix = Self { parts, layers: Vec::new() };
        matrix.check_concatenation()?;
        let mut notes = Vec::new();
        matrix.layers = matrix.lay_out(&mut notes)?;
        warnings.extend(notes.iter().map(|note| format!("{}: {note}", matrix.first().member.name())));
        Ok(matrix)
    }

    pub fn first(&self) -> &Instance<'a> {
        &self.parts[0]
    }

    fn is_concatenation(&self) -> bool {
        self.first().object().text(tags::CONCATENATION_UID).is_some()
    }

    /// False for a concatenation that does not say how many parts it has.
    pub fn states_its_parts(&self) -> bool {
        !self.is_concatenation() || self.first().object().text(tags::IN_CONCATENATION_TOTAL_NUMBER).is_some()
    }

    fn broken(&self, message: String) -> Error {
        self.first().member.blame(Error::malformed(message))
    }

    fn check_concatenation(&self) -> Result<()> {
        let (first, found) = (self.first(), self.parts.len() as u32);
        let mut frames = 0;
        for (expected, part) in (1..).zip(&self.parts) {
            let broken =
                |what: String| Err(part.member.blame(Error::malformed(format!("the concatenation {what}"))));
            let total = part.count(tags::IN_CONCATENATION_TOTAL_NUMBER)?.unwrap_or(found);
            match part.count(tags::IN_CONCATENATION_NUMBER)? {
                None if found > 1 => return broken("has a part with no InConcatenationNumber".to_owned()),
                Some(number) if number > expected => return broken(format!("is missing part {expected}")),
                Some(number) if number < expected => return broken(format!("has a surplus part {number}")),
                _ if total < found => return broken(format!("has {found} parts, not {total}")),
                _ if total > found && expected == found => {
                    return broken(format!("is missing part {} of {total}", found + 1));
                }
                _ => {}
            }
            let offset = part.count(tags::CONCATENATION_FRAME_OFFSET_NUMBER)?.map_or(frames, u64::from);
            if offset != frames {
                return broken(format!(
                    "puts part {expected} after frame {offset}, but {frames} come before it"
                ));
            }
            if (part.size, part.tile) != (first.size, first.tile) {
                return broken("has parts that differ in size".to_owned());
            }
            frames += u64::from(part.frames);
        }
        limits::TILE_COUNT.check(frames)
    }

    fn lay_out(&self, warnings: &mut Vec<String>) -> Result<Vec<Layer>> {
        let first = self.first();
        if first.object().text(tags::DIMENSION_ORGANIZATION_TYPE).as_deref() == Some("TILED_FULL") {
            return self.full(warnings);
        }
        let mut paths = OpticalPaths::default();
        for name in first.optical_paths() {
            paths.number(&name)?;
        }
        let mut positions = Vec::new();
        for part in &self.parts {
            let own = positions::read(part, &mut paths).map_err(|error| part.member.blame(error))?;
            if own.is_empty() {
                let implied = first.grid.pixels() == 1 || first.member.identity.role != Role::Level;
                let error = Error::malformed("it is not TILED_FULL, but its frames have no positions");
                return if implied { self.full(warnings) } else { Err(part.member.blame(error)) };
            }
            positions.extend(own);
        }
        if !self.states_its_parts() {
            warnings.push(
                "the concatenation does not say how many parts it has, so some may be missing".to_owned(),
            );
        }
        let placed = self.place(&positions, warnings).map_err(|error| first.member.blame(error))?;
        self.sparse(placed, &paths)
    }

    /// Frames run over columns, rows, focal planes, then optical paths.
    fn full(&self, warnings: &mut Vec<String>) -> Result<Vec<Layer>> {
        let first = self.first();
        let (tiles, mut names) = (first.grid.pixels(), first.optical_paths());
        let frames: u64 = self.parts.iter().map(|part| u64::from(part.frames)).sum();
        let paths = first.count(tags::NUMBER_OF_OPTICAL_PATHS)?.map_or(names.len() as u64, u64::from).max(1);
        let stated = first.count(tags::TOTAL_PIXEL_MATRIX_FOCAL_PLANES)?;
        let planes = stated.map_or(frames / (tiles * paths), u64::from).max(1);
        limits::DIRECTORIES.check(planes * paths).map_err(|error| first.member.blame(error))?;
        if frames != tiles * planes * paths {
            return Err(self.broken(format!(
                "the {} has {frames} frames, but a full grid of {} with {planes} focal plane(s) and {paths} \
                 optical path(s) needs {}",
                if self.is_concatenation() { "concatenation" } else { "instance" },
                first.grid,
                tiles * planes * paths
            )));
        }
        if stated.is_none() && planes > 1 {
            warnings.push(format!("TotalPixelMatrixFocalPlanes is missing; the frames make {planes}"));
        }
        if paths == 1 {
            names = vec![first.default_optical_path()];
        }
        let measures = first.group(tags::PIXEL_MEASURES_SEQUENCE);
        let millimetres = measures.and_then(|group| group.reals(tags::SPACING_BETWEEN_SLICES));
        let step = millimetres.map(|[step]| step * 1000.0).filter(|&step| step > 0.0).unwrap_or(1.0);
        let bottom = first.z();
        let layer = |number: u64| Layer {
            optical_path: names
                .get((number / planes) as usize)
                .cloned()
                .unwrap_or(format!("#{}", number / planes)),
            z: bottom + (number % planes) as f64 * step,
            frames: Frames::Full((number * tiles) as usize..((number + 1) * tiles) as usize),
        };
        Ok((0..planes * paths).map(layer).collect())
    }

    /// Puts frames on the grid, and leaves out those beyond it.
    fn place(&self, positions: &[Position], warnings: &mut Vec<String>) -> Result<Vec<Placed>> {
        let (tile, grid) = (self.first().tile, self.first().grid);
        let (width, height) = (i64::from(tile.width), i64::from(tile.height));
        let mut placed = Vec::with_capacity(positions.len());
        for (frame, position) in positions.iter().enumerate() {
            let Some((column, row)) = position.column.zip(position.row) else {
                return Err(Error::malformed(format!("frame {} has no position", frame + 1)));
            };
            let (x, y) = (i64::from(column) - 1, i64::from(row) - 1);
            if x % width != 0 || y % height != 0 {
                return Err(Error::unsupported(format!(
                    "off-grid sparse frames: frame {} is at column {column}, row {row}, with tiles of {tile}",
                    frame + 1
                )));
            }
            let (x, y) = (x / width, y / height);
            if (0..grid.width.into()).contains(&x) && (0..grid.height.into()).contains(&y) {
                let tile = (y * i64::from(grid.width) + x) as u64;
                placed.push(Placed { path: position.path, tile, z: position.z, frame });
            }
        }
        match positions.len() - placed.len() {
            _ if placed.is_empty() => {
                return Err(Error::malformed("every frame lies outside the pixel matrix"));
            }
            0 => {}
            outside => {
                warnings.push(format!("{outside} frame(s) lie outside the pixel matrix, and are ignored"))
            }
        }
        Ok(placed)
    }

    fn sparse(&self, mut placed: Vec<Placed>, paths: &OpticalPaths) -> Result<Vec<Layer>> {
        let first = self.first();
        let stated = first.count(tags::TOTAL_PIXEL_MATRIX_FOCAL_PLANES)?.unwrap_or(1) as usize;
        placed.sort_unstable_by_key(|frame| (frame.path, frame.tile));
        let mut layers = Vec::new();
        for frames in placed.chunk_by_mut(|a, b| a.path == b.path) {
            // A scanner that follows a focus map may give each frame of its one plane a height of its own.
            let deepest = frames.chunk_by(|a, b| a.tile == b.tile).map(<[_]>::len).max().unwrap_or(1);
            let stacked = stated > 1 || deepest > 1;
            if stacked {
                frames.sort_by(|a, b| a.z.total_cmp(&b.z));
            }
            let planes = frames.chunk_by(|a, b| !stacked || a.z == b.z);
            if planes.clone().count() > stated.max(deepest) {
                let error = Error::unsupported("focal planes whose Z offset varies from frame to frame");
                return Err(first.member.blame(error));
            }
            for plane in planes {
                if let Some(pair) = plane.windows(2).find(|pair| pair[0].tile == pair[1].tile) {
                    let (a, b) = (pair[0].frame.min(pair[1].frame) + 1, pair[0].frame.max(pair[1].frame) + 1);
                    return Err(self.broken(format!("frames {a} and {b} have the same position")));
                }
                layers.push(Layer {
                    optical_path: paths.names[plane[0].path as usize].clone(),
                    z: plane[0].z,
                    frames: Frames::Sparse(plane.iter().map(|placed| (placed.tile, placed.frame)).collect()),
                });
                limits::DIRECTORIES.check(layers.len() as u64)?;
            }
        }
        Ok(layers)
    }

    /// Locates the frames of one layer.
    pub fn image(&self, layer: usize, level: u32, warnings: &mut Vec<String>) -> Result<TiledImage> {
        let first = self.first();
        let encoding = first.encoding()?;
        let mut extents = Vec::new();
        for (source, part) in (0..).zip(&self.parts) {
            if part.encoding()? != encoding {
                return Err(part
                    .member
                    .blame(Error::unsupported("a concatenation whose parts differ in encoding")));
            }
            let mut notes = Vec::new();
            let own = frames::locate(part, &encoding, &mut notes)
                .map_err(|error| part.member.blame(part.header.pixel_data.blame(error)))?;
            memory::reserve(&mut extents, own.len())?;
            extents.extend(own.into_iter().map(|extent| Extent { source, ..extent }));
            warnings.extend(notes.iter().map(|note| format!("{}: {note}", part.member.name())));
        }
        let streams = encoding.streams();
        let index = match &self.layers[layer].frames {
            Frames::Full(frames) => TileIndex::Dense(memory::collect(
                extents[frames.start * streams..frames.end * streams].iter().copied(),
            )?),
            Frames::Sparse(tiles) => {
                let slots = |&(tile, frame): &(u64, usize)| {
                    (tile * streams as u64..).zip(extents[frame * streams..][..streams].iter().copied())
                };
                TileIndex::Sparse(tiles.iter().flat_map(slots).collect())
            }
        };
        Ok(TiledImage {
            size: first.size,
            tile: first.tile,
            grid: first.grid,
            unframe: (encoding.compression != Compression::None).then_some(frames::unframe as Unframe),
            encoding,
            sources: self.parts.iter().map(|part| Arc::clone(&part.source)).collect(),
            index,
            id: (level, layer as u32),
            rebuild_from: None,
            areas: Vec::new(),
        })
    }
}
