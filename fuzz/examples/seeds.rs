//! Fills `fuzz/corpus/` from the generated fixtures.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use slidegate_core::{Compression, Container, Plane, TiledImage};
use slidegate_fixtures::{Store, catalogue};
use slidegate_fuzz::{HOLE, NEXT_FILE, PAST_4_GB, PICTURE_CODECS};
use slidegate_tiff::Detected;

/// What is kept of each end of a tile: enough for an item header and the start and end markers.
const KEPT: usize = 16;

fn save(target: &str, name: &str, input: &[u8]) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&folder)?;
    Ok(fs::write(folder.join(name), input)?)
}

/// A file with holes in the tiles that `images` have in it.
fn hollow(path: &Path, images: &[&TiledImage]) -> Result<Vec<u8>> {
    let (bytes, id) = (fs::read(path)?, slidegate_storage::open(path)?.id());
    let mut tiles = Vec::new();
    for image in images {
        let streams =
            |tile| (0..image.encoding.streams()).filter_map(move |at| image.checked_extent(tile, at).ok());
        let extents = image.stored_tiles().flat_map(streams);
        tiles.extend(extents.filter(|extent| image.sources[extent.source as usize].id() == id));
    }
    tiles.sort_by_key(|extent| extent.offset);
    // The levels of an NDPI share their tiles.
    tiles.dedup();
    let (mut input, mut at) = (Vec::new(), 0);
    for extent in tiles {
        let (start, end) = (extent.offset as usize, extent.offset as usize + extent.len as usize);
        // The item headers inside a frame of several fragments stay.
        let items = memchr::memmem::find_iter(bytes.get(start..end).unwrap_or_default(), b"\xFE\xFF\0\xE0");
        let cuts: Vec<_> = [start].into_iter().chain(items.map(|item| start + item)).chain([end]).collect();
        for pair in cuts.windows(2).filter(|pair| pair[1] - pair[0] > 3 * KEPT && pair[1] <= bytes.len()) {
            let len = (pair[1] - pair[0] - 2 * KEPT).min(u16::MAX.into());
            input.extend([&bytes[at..pair[0] + KEPT], HOLE, &(len as u16).to_le_bytes()].concat());
            at = pair[0] + KEPT + len;
        }
    }
    Ok([&input, &bytes[at..]].concat())
}

/// The smallest tile of the coarsest level, if its codec has a target.
fn save_tile(name: &str, image: &TiledImage) -> Result<()> {
    if let Some(codec) = PICTURE_CODECS.iter().position(|&codec| codec == image.encoding.compression) {
        let choices = [codec as u8, image.tile.width as u8, image.tile.height as u8];
        return save("picture", name, &[&choices[..], &image.read(0, 0)?].concat());
    }
    let target = match image.encoding.compression {
        Compression::Jpeg => "jpeg",
        Compression::Jpeg2000 => "jpeg2000",
        _ => return Ok(()),
    };
    let room = |tile| Some((slidegate_codec::stream_room(image, tile, 0).ok()?, tile));
    let Some((room, tile)) = image.stored_tiles().filter_map(room).min() else { return Ok(()) };
    let mut buffer = vec![0; room];
    slidegate_codec::load_stream(image, tile, 0, &mut buffer)?;
    // JPEG needs its shared tables. JPEG 2000 keeps its boxes and comments.
    let stream = if target == "jpeg" { buffer } else { image.read(tile, 0)? };
    save(target, name, &[&[name.len() as u8][..], &stream].concat())
}

fn open(path: &Path) -> Result<(&'static str, Vec<PathBuf>, Option<Container>)> {
    if path.extension().is_some_and(|extension| extension == "zip") {
        return Ok(("dicom", vec![path.to_owned()], None));
    }
    if path.is_dir() {
        let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.sort();
        return Ok(("dicom", files, slidegate_dicom::open(path, Plane::default()).ok()));
    }
    let slide = match slidegate_tiff::open(path) {
        Ok(Detected::Slide(slide)) => Some(*slide),
        _ => None,
    };
    Ok(("tiff", vec![path.to_owned()], slide))
}

/// The fixtures' tiles are large, and are never lossy in these codecs, so the codec tests' streams are added.
fn save_small_pictures() -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/codecs/codec/tests/streams");
    for path in slidegate_storage::list(&folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let codec = match name.rsplit('.').next() {
            Some("webp") => Compression::WebP,
            Some("jls") => Compression::JpegLs,
            Some("jxl") => Compression::JpegXl,
            _ => continue,
        };
        let mut input: Vec<_> =
            (0..).zip(PICTURE_CODECS).filter(|pair| pair.1 == codec).map(|pair| pair.0).collect();
        for side in name.split('-').take(2) {
            input.push(side.parse()?);
        }
        save("picture", &name, &[input, fs::read(&path)?].concat())?;
    }
    Ok(())
}

/// Grey tiles of a few sizes, in LZW and in each kind of Deflate block.
fn save_small_tiles() -> Result<()> {
    for side in [4u8, 20, 90] {
        let samples: Vec<_> =
            (0..usize::from(side).pow(2)).map(|at| (at * at / 7 % 251 % 23) as u8).collect();
        let lzw = weezl::encode::Encoder::with_tiff_size_switch(weezl::BitOrder::Msb, 8).encode(&samples)?;
        save("lossless", &format!("lzw-{side}"), &[&[0, side, side][..], &lzw].concat())?;
        for level in [0, 1, 9] {
            let mut encoder =
                flate2::write::ZlibEncoder::new(vec![1, side, side], flate2::Compression::new(level));
            encoder.write_all(&samples)?;
            save("lossless", &format!("deflate-{side}-{level}"), &encoder.finish()?)?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    save_small_pictures()?;
    save_small_tiles()?;
    let store = Store::from_env();
    for entry in catalogue().iter().filter(|entry| !entry.public) {
        let (target, files, slide) = open(&store.obtain(&entry.name, 1)?.path)?;
        let images =
            slide.iter().flat_map(|slide| slide.levels.iter().chain(slide.associated.values().flatten()));
        // Opening an NDPI reads the header of a level that is one tile, so that stays whole.
        let is_hollowed = |image: &&TiledImage| entry.group != "ndpi" || image.is_in_intervals();
        let images: Vec<_> = images.map(|image| &**image).filter(is_hollowed).collect();
        if !entry.base {
            let files = files.iter().map(|file| hollow(file, &images)).collect::<Result<Vec<_>>>()?;
            let target = if ["ndpi", "leica"].contains(&&*entry.group) { &entry.group } else { target };
            save(target, &entry.name, &files.join(NEXT_FILE))?;
            if target == "ndpi" {
                save(target, &format!("{}-long", entry.name), &[&files[0], PAST_4_GB].concat())?;
            }
        }
        if let Some(coarsest) = slide.as_ref().and_then(|slide| slide.levels.last()) {
            save_tile(&entry.name, coarsest)?;
        }
    }
    Ok(())
}
