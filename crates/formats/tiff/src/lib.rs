//! Metadata and tile locations of Aperio, Motic, Hamamatsu, Leica, Philips, Akoya, OME and generic TIFF slides.
//!
//! Use this crate to learn what a TIFF holds and where each tile's bytes are. It decodes nothing, and
//! opening a slide reads no tile, and of an NDPI only the JPEG headers.
//!
//! ```no_run
//! use slidegate_tiff::Detected;
//!
//! match slidegate_tiff::open("CMU-1.svs".as_ref())? {
//!     Detected::Slide(slide) => println!("the first tile: {:?}", slide.levels[0].extent(0, 0)),
//!     Detected::Vendor(vendor) => println!("a {vendor} slide, which needs OpenSlide"),
//!     Detected::Variant(vendor, why) => println!("a {vendor} slide, which OpenSlide may read: {why}"),
//!     Detected::NotTiff => println!("some other format"),
//! }
//! # Ok::<(), slidegate_core::Error>(())
//! ```

mod aperio;
mod claims;
mod dialects;
mod encoding;
mod file;
mod generic;
mod image;
mod leica;
mod leica_xml;
mod ndpi;
mod ndpi_level;
mod ome;
mod ome_series;
mod padding;
mod philips;
mod properties;
mod qptiff;
mod shape;
mod slide;
mod wide;
mod xml;

use std::path::Path;
use std::sync::Arc;

use slidegate_core::{Container, Error, ErrorKind, Part, Result, Source};

pub use crate::claims::check_claims;
use crate::file::{Layout, TiffFile};
use crate::slide::Builder;

/// What a file turned out to be.
#[derive(Debug)]
pub enum Detected {
    /// It does not start as a TIFF does.
    NotTiff,
    /// A TIFF that only OpenSlide may read, under OpenSlide's name for the vendor.
    Vendor(&'static str),
    /// A slide of a vendor that this crate reads, with a trait that it does not. OpenSlide may.
    Variant(&'static str, Error),
    /// A slide that this crate reads.
    Slide(Box<Container>),
}

/// Whether a file starts as a TIFF or a BigTIFF does.
pub fn detect(source: &Source) -> Result<bool> {
    Ok(Layout::of(source)?.is_some())
}

/// Tells a file's kind from its content and, if it is one of ours, locates its tiles.
///
/// # Errors
///
/// The file cannot be read, is a damaged TIFF, or uses something unsupported. The message does not
/// repeat `path`.
pub fn open(path: &Path) -> Result<Detected> {
    open_part(path, Part::default())
}

/// As [`open`], for any series and focal plane.
pub fn open_part(path: &Path, part: Part) -> Result<Detected> {
    let Some(file) = TiffFile::new(Arc::new(slidegate_storage::open(path)?))? else {
        return Ok(Detected::NotTiff);
    };
    let dialect = dialects::detect(&file)?;
    let Some(read) = dialect.read else { return Ok(Detected::Vendor(dialect.name)) };
    let chain = file.chain()?;
    let mut slide = Builder::new(dialect.name, &chain[0], part)?;
    match read(&chain, &mut slide) {
        Err(why) if why.kind() == ErrorKind::Unsupported && dialect.leaves_variants_to_openslide() => {
            return Ok(Detected::Variant(dialect.name, why));
        }
        read => read?,
    }
    part.check(&slide.info)?;
    Ok(Detected::Slide(Box::new(slide.finish(path))))
}

/// The offset and length of each tile of the first directory, if `source` is a sound TIFF with `count` of them there.
pub fn first_tiles(source: &Arc<Source>, count: u64) -> Result<Option<Vec<(u64, u64)>>> {
    use tiff::tags::Tag::{TileByteCounts, TileOffsets};
    let Some(file) = TiffFile::new(source.clone())? else { return Ok(None) };
    let read = file.first().and_then(|first| {
        if first.count(TileOffsets) != count || first.count(TileByteCounts) != count {
            return Ok(None);
        }
        Ok(Some(first.table(TileOffsets)?.into_iter().zip(first.table(TileByteCounts)?).collect()))
    });
    Ok(file::unless_damaged(read)?.flatten())
}
