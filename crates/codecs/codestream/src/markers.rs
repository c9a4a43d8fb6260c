//! Marker segments: finds the tile-parts, and the segments that govern each component of a tile.

use std::ops::Range;

use slidegate_core::{Error, Result};

use crate::{Area, Span, corrupt, unsupported};

const START_OF_TILE: u16 = 0xFF90;
const START_OF_DATA: u16 = 0xFF93;
const END: [u8; 2] = [0xFF, 0xD9];
const MAX_TILES: u64 = 1024;
/// Keeps every sum of a coordinate and a cell's size inside 32 bits.
const MAX_COORDINATE: u32 = 1 << 30;
/// The longest quantisation segment: two bytes for each of 97 bands, and the style.
const MAX_FIELD: usize = 195;

fn truncated() -> Error {
    Error::malformed("the JPEG 2000 stream is truncated")
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Result<[u8; N]> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or_else(truncated)
}

/// The SIZ segment.
pub(crate) struct Grid<'a> {
    pub bytes: &'a [u8],
    pub image: Area,
    /// Each component's depth and its two steps.
    pub components: &'a [[u8; 3]],
    tile_size: [u32; 2],
    tile_origin: [u32; 2],
    tiles: [u32; 2],
}

impl<'a> Grid<'a> {
    fn new(bytes: &'a [u8]) -> Result<Self> {
        if field::<1>(bytes, 0)?[0] & 0x80 != 0 {
            return Err(unsupported("the extensions of Part 2"));
        }
        let count = usize::from(u16::from_be_bytes(field(bytes, 34)?));
        let [right, bottom, left, top, width, height, x, y] =
            std::array::from_fn(|index| field(bytes, 2 + 4 * index).map_or(0, u32::from_be_bytes));
        let (components, _) = bytes[36..].as_chunks::<3>();
        if count == 0
            || bytes.len() != 36 + 3 * count
            || components.iter().any(|steps| steps[1..].contains(&0))
        {
            return Err(corrupt("its list of components is wrong"));
        }
        let placed = |origin: u32, size: u32, start: u32, end: u32| {
            origin <= start && start - origin < size && start < end
        };
        if !placed(x, width, left, right) || !placed(y, height, top, bottom) {
            return Err(corrupt("its first tile holds no part of its image"));
        }
        if count > 4 {
            return Err(unsupported(format_args!("{count} components")));
        }
        if components.iter().any(|&[depth, ..]| depth != 7) {
            return Err(unsupported("samples that are not unsigned and of 8 bits"));
        }
        if right.max(bottom) > MAX_COORDINATE {
            return Err(unsupported(format_args!("coordinates past {MAX_COORDINATE}")));
        }
        let tiles = [(right - x).div_ceil(width), (bottom - y).div_ceil(height)];
        if u64::from(tiles[0]) * u64::from(tiles[1]) > MAX_TILES {
            return Err(unsupported(format_args!("more than {MAX_TILES} tiles in one stream")));
        }
        let image = Area { x: Span { start: left, end: right }, y: Span { start: top, end: bottom } };
        Ok(Self { bytes, image, components, tile_size: [width, height], tile_origin: [x, y], tiles })
    }

    pub fn tile_count(&self) -> usize {
        (self.tiles[0] * self.tiles[1]) as usize
    }

    pub fn tile(&self, index: usize) -> Area {
        let span = |axis: usize, place: u32| {
            let start = self.tile_origin[axis] + place * self.tile_size[axis];
            Span { start, end: start.saturating_add(self.tile_size[axis]) }
        };
        let (column, row) = (index as u32 % self.tiles[0], index as u32 / self.tiles[0]);
        self.image.meet(Area { x: span(0, column), y: span(1, row) })
    }
}

/// A tile-part.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub tile: u16,
    number: u8,
    header: usize,
    pub body: Range<usize>,
}

/// How one component is coded: SPcod or SPcoc, and whether that lists precinct sizes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Coding<'a> {
    pub flags: &'a [u8],
    pub fields: &'a [u8],
}

/// The segments in force. An empty slice is one that has not been seen.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings<'a> {
    /// Scod and SGcod.
    pub general: &'a [u8],
    pub coding: [Coding<'a>; 4],
    pub quantisation: [&'a [u8]; 4],
}

impl<'a> Settings<'a> {
    /// Everything that a shape depends on. Each slice is shorter than 256 bytes.
    pub fn fields(&self) -> impl Iterator<Item = &'a [u8]> {
        let coding = self.coding.into_iter().flat_map(|coding| [coding.flags, coding.fields]);
        [self.general].into_iter().chain(coding).chain(self.quantisation)
    }

    /// Takes in the segments from `at` up to the marker `until`, and gives that marker's place.
    fn read(&mut self, bytes: &'a [u8], mut at: usize, until: u16, components: usize) -> Result<usize> {
        // Within one header, a component's own segment wins over the general one, in either order.
        let (mut own_coding, mut own_quantisation) = ([false; 4], [false; 4]);
        loop {
            let marker = u16::from_be_bytes(field(bytes, at)?);
            if marker == until {
                return Ok(at);
            }
            let body = segment(bytes, at)?;
            let own = |index: u8| usize::from(index) < components;
            match (marker, body) {
                (0xFF52 | 0xFF53 | 0xFF5C | 0xFF5D, _) if body.len() > MAX_FIELD + 1 => {
                    return Err(corrupt(format_args!("the marker segment at byte {at} is too long")));
                }
                (0xFF52, [_, _, _, _, _, fields @ ..]) => {
                    self.general = &body[..5];
                    for index in (0..components).filter(|&index| !own_coding[index]) {
                        self.coding[index] = Coding { flags: &body[..1], fields };
                    }
                }
                (0xFF53, [index, _, fields @ ..]) if own(*index) => {
                    own_coding[usize::from(*index)] = true;
                    self.coding[usize::from(*index)] = Coding { flags: &body[1..2], fields };
                }
                (0xFF5C, _) => {
                    for index in (0..components).filter(|&index| !own_quantisation[index]) {
                        self.quantisation[index] = body;
                    }
                }
                (0xFF5D, [index, fields @ ..]) if own(*index) => {
                    own_quantisation[usize::from(*index)] = true;
                    self.quantisation[usize::from(*index)] = fields;
                }
                (0xFF5E, _) => return Err(unsupported("a region of interest (RGN)")),
                (0xFF5F, _) => return Err(unsupported("changes of progression order (POC)")),
                (0xFF60 | 0xFF61, _) => return Err(unsupported("packed packet headers (PPM or PPT)")),
                // Capabilities, profiles, indexes of lengths, registration and comments change no sample.
                (0xFF50 | 0xFF55..=0xFF59 | 0xFF63 | 0xFF64, _) => {}
                _ => return Err(corrupt(format_args!("byte {at} starts no valid marker segment"))),
            }
            at += 4 + body.len();
        }
    }

    /// These settings, overruled by a tile's own.
    pub fn for_tile(mut self, bytes: &'a [u8], grid: &Grid<'_>, tile: usize, parts: &[Part]) -> Result<Self> {
        let in_order = parts.iter().enumerate().all(|(index, part)| usize::from(part.number) == index);
        let (Some(first), true) = (parts.first(), in_order) else {
            return Err(corrupt(format_args!("a part of its tile {tile} is missing or out of order")));
        };
        self.read(bytes, first.header, START_OF_DATA, grid.components.len())?;
        Ok(self)
    }
}

/// The body of the marker segment at `at`.
fn segment(bytes: &[u8], at: usize) -> Result<&[u8]> {
    match field(bytes, at)? {
        [0xFF, _, high, low] if [high, low] >= [0, 2] => {
            bytes.get(at + 4..at + 2 + usize::from(u16::from_be_bytes([high, low]))).ok_or_else(truncated)
        }
        _ => Err(corrupt(format_args!("byte {at} starts no valid marker segment"))),
    }
}

/// Reads the main header, and lists the tile-parts by tile.
pub(crate) fn split<'a>(bytes: &'a [u8], parts: &mut Vec<Part>) -> Result<(Grid<'a>, Settings<'a>)> {
    if !bytes.starts_with(&[0xFF, 0x4F, 0xFF, 0x51]) {
        return Err(Error::malformed("the bytes are not JPEG 2000: they have no start marker"));
    }
    let grid = Grid::new(segment(bytes, 2)?)?;
    let (mut main, components) = (Settings::default(), grid.components.len());
    let mut at = main.read(bytes, 6 + grid.bytes.len(), START_OF_TILE, components)?;
    parts.clear();
    while field(bytes, at).map(u16::from_be_bytes).is_ok_and(|marker| marker == START_OF_TILE) {
        let [_, _, size @ .., tile_high, tile_low, a, b, c, d, number, _] = field::<12>(bytes, at)?;
        let tile = u16::from_be_bytes([tile_high, tile_low]);
        if size != [0, 10] || usize::from(tile) >= grid.tile_count() {
            return Err(corrupt(format_args!("the tile-part at byte {at} has a wrong header")));
        }
        let len = match u32::from_be_bytes([a, b, c, d]) {
            0 => bytes[at..].windows(2).rposition(|pair| pair == END).ok_or_else(truncated)?,
            len => len as usize,
        };
        let end = at.saturating_add(len);
        let part = bytes.get(..end).ok_or_else(truncated)?;
        let data = Settings::default().read(part, at + 12, START_OF_DATA, components)?;
        parts.push(Part { tile, number, header: at + 12, body: data + 2..end });
        at = end;
    }
    parts.sort_unstable_by_key(|part| (part.tile, part.header));
    Ok((grid, main))
}
