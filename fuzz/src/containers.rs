//! The targets of the containers. An input leaves out the bulk of its tiles, so that mutations land on structure.

use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;
use slidegate_core::{Container, Part, Plan, Plane, Region, Stats, TiledImage};
use slidegate_tiff::Detected;

/// This and a little-endian 16-bit count stand for that many zeros.
pub const HOLE: &[u8] = b"HOLE";
/// This parts the files of a DICOM series.
pub const NEXT_FILE: &[u8] = b"NEXTFILE";
/// An NDPI that ends with this is followed by a hole, which makes it so long that its values have 64 bits.
pub const PAST_4_GB: &[u8] = b"LONG";
const MOST_FILES: usize = 8;
const LONGEST_FILE: usize = 1 << 20;
const LARGEST_DECODED_TILE: u64 = 1 << 18;

/// A folder that lasts for one input.
struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        let path = std::env::temp_dir().join(format!("slidegate-fuzz-{}", std::process::id()));
        fs::create_dir(&path).expect("the temporary folder is writable");
        Self(path)
    }

    fn write(&self, name: &str, input: &[u8]) -> PathBuf {
        let mut pieces = split(input, HOLE);
        let mut bytes = pieces.next().unwrap_or_default().to_vec();
        for (count, rest) in pieces.filter_map(<[u8]>::split_first_chunk) {
            let zeros = if bytes.len() < LONGEST_FILE { u16::from_le_bytes(*count) } else { 0 };
            bytes.extend_from_slice(&vec![0; zeros.into()]);
            bytes.extend_from_slice(rest);
        }
        let path = self.0.join(name);
        fs::write(&path, bytes).expect("the temporary folder has room");
        path
    }

    fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).ok();
    }
}

fn split<'a>(input: &'a [u8], mark: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut start = 0;
    let ends = memmem::find_iter(input, mark).chain([input.len()]);
    ends.map(move |end| &input[std::mem::replace(&mut start, end + mark.len())..end])
}

/// Opens the first series and plane of a TIFF and its last, and checks them.
fn open_tiff(path: &Path) -> Option<Box<Container>> {
    match slidegate_tiff::open(path) {
        Ok(Detected::Slide(slide)) => {
            check(&slide);
            let plane = Plane { focal: slide.info.focal_planes - 1, optical_path: 0 };
            let last = Part { series: slide.info.series - 1, plane };
            if let Ok(Detected::Slide(slide)) = slidegate_tiff::open_part(path, last) {
                check(&slide);
            }
            return Some(slide);
        }
        Ok(Detected::Vendor(_) | Detected::Variant(..)) => drop(slidegate_tiff::check_claims(path)),
        _ => {}
    }
    None
}

/// Opens the input as a TIFF of any vendor.
pub fn tiff(input: &[u8]) {
    open_tiff(&Folder::new().write("slide", input));
}

/// Opens the input as an NDPI, and decodes a tile of each level, which finds it if it is misplaced.
pub fn ndpi(input: &[u8]) {
    let folder = Folder::new();
    let path = folder.write("slide", input);
    if input.ends_with(PAST_4_GB) {
        let lengthened = fs::File::options().write(true).open(&path).and_then(|file| file.set_len(1 << 32));
        lengthened.expect("the temporary folder keeps holes");
    }
    for image in open_tiff(&path).iter().flat_map(|slide| &slide.levels) {
        if image.tile.pixels() <= LARGEST_DECODED_TILE {
            let tile = input.len() as u64 % image.grid.pixels();
            let decoded = slidegate_codec::decode_tile_over(image, tile, [0; 3], &mut Stats::default());
            assert!(
                decoded
                    .map_or_else(|error| error.is_bad_data(), |picture| picture.size == image.visible(tile))
            );
        }
    }
}

/// Opens the input as a Leica slide, and plans a patch across two corners of each region.
pub fn leica(input: &[u8]) {
    for image in open_tiff(&Folder::new().write("slide", input)).iter().flat_map(|slide| &slide.levels) {
        for place in image.areas.iter().map(|area| area.place) {
            check_plan(image, place.x, place.y);
            check_plan(image, place.right(), place.bottom());
        }
    }
}

/// Opens the input as a DICOM series, or a zip of one: its first plane, and its last.
pub fn dicom(input: &[u8]) {
    let folder = Folder::new();
    if input.starts_with(b"PK") {
        return slidegate_dicom::open(&folder.write("zip", input), Plane::default()).iter().for_each(check);
    }
    for (number, file) in split(input, NEXT_FILE).take(MOST_FILES).enumerate() {
        folder.write(&format!("{number}.dcm"), file);
    }
    let Ok(slide) = slidegate_dicom::open(folder.path(), Plane::default()) else { return };
    check(&slide);
    let last = Plane { focal: slide.info.focal_planes - 1, optical_path: slide.info.optical_paths - 1 };
    if last != Plane::default() {
        slidegate_dicom::open(folder.path(), last).iter().for_each(check);
    }
}

/// What the routes rely on in any slide that opens.
fn check(slide: &Container) {
    assert!(!slide.levels.is_empty() && slide.levels.len() == slide.info.levels.len());
    assert!(slide.info.associated.iter().eq(slide.associated.keys()));
    for (level, image) in slide.info.levels.iter().zip(&slide.levels) {
        assert!(level.size() == image.size && level.downsample.is_finite() && level.downsample > 0.0);
    }
    slide.levels.iter().chain(slide.associated.values().flatten()).for_each(|image| check_image(image));
}

/// Plans a small patch round a pixel. It must be covered once, from pixels that its tiles have.
fn check_plan(image: &TiledImage, x: u32, y: u32) -> Plan<'_> {
    let region = Region::new(0, i64::from(x) - 3, i64::from(y) - 3, 5, 5);
    let plan = Plan::of_region(image, region).expect("the region is legal");
    let mut covered = [0; 25 * 3];
    for piece in plan.placements.iter().map(|copy| copy.to).chain(plan.fills.iter().map(|fill| fill.to)) {
        piece.rows(5).flatten().for_each(|at| covered[at] += 1);
    }
    assert_eq!(covered, [1; 25 * 3]);
    for planned in &plan.tiles {
        let visible = image.visible(planned.tile);
        assert!(planned.window.right() <= visible.width && planned.window.bottom() <= visible.height);
    }
    plan
}

fn check_image(image: &TiledImage) {
    assert!(image.size.pixels() > 0 && image.tile.pixels() > 0 && image.grid.pixels() > 0);
    let plan = check_plan(image, image.size.width, image.size.height);
    let room: u64 = image.sources.iter().map(|source| source.size()).sum();
    for tile in image.stored_tiles().take(3).chain(plan.tiles.iter().map(|planned| planned.tile)) {
        for stream in 0..image.encoding.streams() {
            assert!(image.read(tile, stream).map_or(true, |bytes| bytes.len() as u64 <= room));
        }
    }
}
