//! The least that OpenSlide takes for a Hamamatsu or a Ventana slide.

const ASCII: u16 = 2;
const LONG: u16 = 4;
const FLOAT: u16 = 11;

/// A little-endian TIFF that is written from front to back.
struct Tiff {
    bytes: Vec<u8>,
    /// Where the offset of the next directory goes.
    link: usize,
}

impl Tiff {
    fn new() -> Self {
        Self { bytes: b"II*\0\0\0\0\0\0\0\0\0".to_vec(), link: 4 }
    }

    fn append(&mut self, bytes: &[u8]) -> u32 {
        let offset = self.bytes.len() as u32;
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(2), 0);
        offset
    }

    /// Adds an RGB image with these further `fields`.
    fn directory(&mut self, side: u32, compression: u32, mut fields: Vec<Field>) {
        fields.extend(
            [(256, side), (257, side), (258, 8), (259, compression), (262, 2), (277, 3), (284, 1)]
                .map(|(tag, value)| longs(tag, &[value])),
        );
        fields.sort_by_key(|field| field.tag);
        let mut directory = (fields.len() as u16).to_le_bytes().to_vec();
        for Field { tag, kind, value } in &fields {
            let count = value.len() as u32 / if *kind == ASCII { 1 } else { 4 };
            let inline = value[..].try_into().unwrap_or_else(|_| self.append(value).to_le_bytes());
            directory.extend(
                [&tag.to_le_bytes()[..], &kind.to_le_bytes(), &count.to_le_bytes(), &inline].concat(),
            );
        }
        let offset = self.append(&directory);
        self.bytes[self.link..][..4].copy_from_slice(&offset.to_le_bytes());
        // An NDPI's link has 64 bits, and the high halves of the values follow it.
        self.link = self.append(&vec![0; 8 + 4 * fields.len()]) as usize;
    }
}

struct Field {
    tag: u16,
    kind: u16,
    value: Vec<u8>,
}

fn longs(tag: u16, values: &[u32]) -> Field {
    Field { tag, kind: LONG, value: values.iter().flat_map(|value| value.to_le_bytes()).collect() }
}

fn text(tag: u16, text: &str) -> Field {
    Field { tag, kind: ASCII, value: [text.as_bytes(), b"\0"].concat() }
}

/// A grey NDPI that lists no restart offsets. OpenSlide starts a thread to find them, and there are enough to keep
/// it busy.
pub fn ndpi() -> Vec<u8> {
    let mut jpeg = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut jpeg, 95);
    encoder.set_restart_interval(1);
    encoder.encode(&vec![90; 4096 * 4096 * 3], 4096, 4096, jpeg_encoder::ColorType::Rgb).unwrap();
    let mut tiff = Tiff::new();
    let offset = tiff.append(&jpeg);
    let lens = Field { tag: 65421, kind: FLOAT, value: 20_f32.to_le_bytes().to_vec() };
    let strip = [longs(273, &[offset]), longs(278, &[4096]), longs(279, &[jpeg.len() as u32])];
    let own = [longs(65420, &[1]), lens, Field { kind: 9, ..longs(65424, &[0]) }];
    tiff.directory(4096, 7, strip.into_iter().chain(own).collect());
    tiff.bytes
}

/// The bytes of each tile of [`ventana`].
pub const VENTANA_TILE_BYTES: usize = 256 * 256 * 3;

/// A grey Ventana slide of 8 by 8 uncompressed tiles, with coarser levels down to one tile at level 3.
pub fn ventana() -> Vec<u8> {
    let mut tiff = Tiff::new();
    let tile = tiff.append(&vec![90; VENTANA_TILE_BYTES]);
    let mut image = |across: u32, description: &str, xmp: &str| {
        let count = (across * across) as usize;
        let tiles = [longs(324, &vec![tile; count]), longs(325, &vec![VENTANA_TILE_BYTES as u32; count])];
        let others = [longs(322, &[256]), longs(323, &[256]), text(270, description), text(700, xmp)];
        tiff.directory(256 * across, 1, tiles.into_iter().chain(others).collect());
    };
    image(1, "Label Image", r#"<Metadata><iScan Magnification="40" ScanRes="0.25"/></Metadata>"#);
    let joint = |direction, first, second| {
        format!(
            r#"<TileJointInfo Direction="{direction}" Tile1="{first}" Tile2="{second}" OverlapX="0" OverlapY="0" Confidence="100"/>"#
        )
    };
    let stitching = format!(
        r#"<EncodeInfo><SlideStitchInfo><ImageInfo AOIScanned="1" Width="256" Height="256" NumCols="8" NumRows="8" Pos-X="0" Pos-Y="0">{}{}</ImageInfo></SlideStitchInfo><AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>"#,
        joint("RIGHT", 1, 2),
        joint("UP", 1, 16),
    );
    for level in 0..4 {
        image(8 >> level, &format!("level={level} mag={}", 40 >> level), &stitching);
    }
    tiff.bytes
}
