//! Writes small TIFFs tag by tag, so that a test can make any of them wrong. Tiles hold no real pixels.

use std::collections::BTreeMap;

pub const SUBFILE_TYPE: u16 = 254;
pub const WIDTH: u16 = 256;
pub const BITS: u16 = 258;
pub const COMPRESSION: u16 = 259;
pub const PHOTOMETRIC: u16 = 262;
pub const DESCRIPTION: u16 = 270;
pub const SAMPLES: u16 = 277;
pub const PLANAR: u16 = 284;
pub const SOFTWARE: u16 = 305;
pub const TILE_WIDTH: u16 = 322;
pub const TILE_OFFSETS: u16 = 324;
pub const TILE_LENGTHS: u16 = 325;
pub const SUB_IFDS: u16 = 330;

#[derive(Clone)]
struct Field {
    kind: u16,
    count: u64,
    /// Bytes in each of `values`.
    width: usize,
    values: Vec<u64>,
}

#[derive(Clone, Default)]
pub struct Image {
    fields: BTreeMap<u16, Option<Field>>,
    /// An empty one is written as absent.
    pub tiles: Vec<Vec<u8>>,
    pub children: Vec<Image>,
    pub next: Option<u64>,
}

impl Image {
    fn rgb(width: u64, height: u64, tiles: u64) -> Self {
        let tiles = (0..tiles).map(|tile| format!("tile {tile}").into_bytes()).collect();
        let image = Self { tiles, ..Self::default() }.with(WIDTH, &[width]).with(257, &[height]);
        image.with(BITS, &[8; 3]).with(COMPRESSION, &[8]).with(PHOTOMETRIC, &[2]).with(SAMPLES, &[3])
    }

    /// RGB Deflate in tiles of 32 x 16; each holds the text `tile N`.
    pub fn tiled(width: u64, height: u64) -> Self {
        Self::rgb(width, height, width.div_ceil(32) * height.div_ceil(16))
            .with(TILE_WIDTH, &[32])
            .with(323, &[16])
    }

    /// RGB Deflate in strips of 8 rows.
    pub fn stripped(width: u64, height: u64) -> Self {
        Self::rgb(width, height, height.div_ceil(8)).with(278, &[8])
    }

    /// Any field, with a count that need not be true.
    pub fn claim(mut self, tag: u16, kind: u16, count: u64, width: usize, values: &[u64]) -> Self {
        self.fields.insert(tag, Some(Field { kind, count, width, values: values.to_vec() }));
        self
    }

    pub fn with(self, tag: u16, values: &[u64]) -> Self {
        match values.iter().all(|&value| value <= 0xFFFF) {
            true => self.claim(tag, 3, values.len() as u64, 2, values),
            false => self.claim(tag, 4, values.len() as u64, 4, values),
        }
    }

    pub fn rationals(self, tag: u16, pairs: &[[u64; 2]]) -> Self {
        self.claim(tag, 5, pairs.len() as u64, 4, pairs.as_flattened())
    }

    pub fn bytes(self, tag: u16, bytes: &[u8]) -> Self {
        let values: Vec<u64> = bytes.iter().map(|&byte| byte.into()).collect();
        self.claim(tag, 7, values.len() as u64, 1, &values)
    }

    pub fn text(self, tag: u16, text: &str) -> Self {
        let values: Vec<u64> = text.bytes().chain([0]).map(u64::from).collect();
        self.claim(tag, 2, values.len() as u64, 1, &values)
    }

    pub fn without(mut self, tag: u16) -> Self {
        self.fields.insert(tag, None);
        self
    }

    pub fn reduced(self) -> Self {
        self.with(SUBFILE_TYPE, &[1])
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub big_tiff: bool,
    pub big_endian: bool,
}

impl Layout {
    fn encode(self, value: u64, width: usize) -> Vec<u8> {
        match self.big_endian {
            true => value.to_be_bytes()[8 - width..].to_vec(),
            false => value.to_le_bytes()[..width].to_vec(),
        }
    }

    fn offset_width(self) -> usize {
        if self.big_tiff { 8 } else { 4 }
    }

    /// The header, every directory with its values, then every tile.
    pub fn write(self, images: &[Image]) -> Vec<u8> {
        let tiles_start = self.pass(images, 0).0.len() as u64;
        let (mut head, tiles) = self.pass(images, tiles_start);
        head.extend(tiles);
        head
    }

    fn pass(self, images: &[Image], tiles_start: u64) -> (Vec<u8>, Vec<u8>) {
        let mut head = if self.big_endian { b"MM".to_vec() } else { b"II".to_vec() };
        let version: &[u64] = if self.big_tiff { &[43, 8, 0] } else { &[42] };
        head.extend(version.iter().flat_map(|&word| self.encode(word, 2)));
        // NanoZoomer files have room for 64 bits here in a classic header too.
        let link = head.len();
        head.extend([0; 8]);
        let mut tiles = Vec::new();
        let first = self.chain(images, &mut head, &mut tiles, tiles_start).first().copied().unwrap_or(0);
        head[link..link + self.offset_width()].copy_from_slice(&self.encode(first, self.offset_width()));
        (head, tiles)
    }

    /// Writes linked directories, last first, and gives their offsets.
    fn chain(self, images: &[Image], head: &mut Vec<u8>, tiles: &mut Vec<u8>, tiles_start: u64) -> Vec<u64> {
        let wide = self.offset_width();
        let mut offsets: Vec<u64> = Vec::new();
        for image in images.iter().rev() {
            let mut fields = image.fields.clone();
            let mut table = |tag, values: Vec<u64>| {
                let kind = if self.big_tiff { 16 } else { 4 };
                fields.entry(tag).or_insert(Some(Field {
                    kind,
                    count: values.len() as u64,
                    width: wide,
                    values,
                }));
            };
            let place = |tile: &Vec<u8>| {
                let offset = tiles_start + tiles.len() as u64;
                tiles.extend(tile);
                if tile.is_empty() { 0 } else { offset }
            };
            let tags = if image.fields.contains_key(&TILE_WIDTH) {
                [TILE_OFFSETS, TILE_LENGTHS]
            } else {
                [273, 279]
            };
            table(tags[0], image.tiles.iter().map(place).collect());
            table(tags[1], image.tiles.iter().map(|tile| tile.len() as u64).collect());
            if !image.children.is_empty() {
                table(SUB_IFDS, self.chain(&image.children, head, tiles, tiles_start));
            }

            let fields: Vec<_> = fields.into_iter().filter_map(|(tag, field)| Some((tag, field?))).collect();
            let mut directory = self.encode(fields.len() as u64, if self.big_tiff { 8 } else { 2 });
            for (tag, field) in fields {
                let mut value: Vec<u8> =
                    field.values.iter().flat_map(|&v| self.encode(v, field.width)).collect();
                if value.len() > wide {
                    let offset = self.encode(head.len() as u64, wide);
                    head.extend(std::mem::replace(&mut value, offset));
                }
                value.resize(wide, 0);
                directory.extend([self.encode(tag.into(), 2), self.encode(field.kind.into(), 2)].concat());
                directory.extend([self.encode(field.count, wide), value].concat());
            }
            directory.extend(self.encode(image.next.or(offsets.first().copied()).unwrap_or(0), wide));
            offsets.insert(0, head.len() as u64);
            head.extend(directory);
        }
        offsets
    }
}
