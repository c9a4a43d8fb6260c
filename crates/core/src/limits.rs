//! Limits on what a file or a caller may ask for. Each is well above any real slide.

use crate::{Error, ErrorClass, ErrorKind, Result};

/// A named ceiling.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// What is limited.
    pub name: &'static str,
    /// The largest value allowed.
    pub most: u64,
    /// Whether a value past it is the file's fault or the caller's.
    pub class: ErrorClass,
}

impl Limit {
    /// Refuses a value past the limit, naming both.
    pub fn check(self, value: u64) -> Result<()> {
        if value <= self.most {
            return Ok(());
        }
        let message = format!("{} is {value}, over the limit of {}", self.name, self.most);
        Err(Error::new(ErrorKind::Limit, message).with_class(self.class))
    }
}

macro_rules! limits {
    ($($(#[$doc:meta])* $constant:ident = $most:expr, $class:ident, $name:literal;)*) => {
        $($(#[$doc])* pub const $constant: Limit = Limit { name: $name, most: $most, class: ErrorClass::$class };)*

        /// Every limit.
        pub const ALL: &[Limit] = &[$($constant),*];
    };
}

limits! {
    /// Width or height of a level.
    IMAGE_SIDE = 1 << 24, Data, "the image side in pixels";
    /// Area of one tile or strip.
    TILE_PIXELS = 1 << 26, Data, "the tile area in pixels";
    /// Stored size of one tile or strip.
    TILE_BYTES = 1 << 28, Data, "the stored tile size in bytes";
    /// Tiles or frames of one image.
    TILE_COUNT = 1 << 26, Data, "the number of tiles in one image";
    /// Code blocks and precincts that a JPEG 2000 header declares. Each costs the decoder memory.
    CODE_BLOCKS = 1 << 20, Data, "the number of JPEG 2000 code blocks in one tile";
    /// Finer pixels that one absent tile is made from, through all levels.
    REBUILD_PIXELS = 1 << 29, Data, "the number of pixels behind one rebuilt tile";
    /// Levels of a pyramid.
    LEVELS = 64, Data, "the number of levels";
    /// Scanned regions of a DICOM series or a Leica slide.
    REGIONS = 1 << 10, Data, "the number of scanned regions";
    /// Image directories of a TIFF; instances, or focal planes and optical paths, of a DICOM series.
    DIRECTORIES = 1 << 16, Data, "the number of images in one slide";
    /// Files and folders that are looked at to find a DICOM series, under a folder or in a zip.
    SEARCHED_FILES = 1 << 20, Data, "the number of files under one folder or in one zip";
    /// The compressed members of a zip have no random access, so they are held in memory.
    INFLATED_BYTES = 1 << 31, Data, "the size of a zip's compressed files in bytes";
    /// Entries of all of a TIFF's directories.
    TIFF_TAGS = 1 << 22, Data, "the number of tags in one TIFF";
    /// Values of one tag of a TIFF for OpenSlide, which takes 8 bytes for each.
    TAG_VALUES = 1 << 26, Data, "the number of values in one tag";
    /// Depth of nested sequences, SubIFDs or XML elements.
    NESTING = 64, Data, "the nesting depth";
    /// One metadata value: an XML description, an ICC profile.
    METADATA_BYTES = 1 << 27, Data, "the size of a metadata value in bytes";
    /// Tables that are put in front of every tile.
    JPEG_TABLES = 1 << 20, Data, "the size of the shared JPEG tables in bytes";
    /// Size of one XML tree.
    XML_NODES = 1 << 20, Data, "the number of XML elements and attributes";
    /// A DICOM header, without bulk data and per-frame items.
    DICOM_HEADER = 1 << 22, Data, "the size of one header's attributes in bytes";
    /// A vendor's keys and values.
    PROPERTIES = 1 << 16, Data, "the number of properties";
    /// A UID, an optical path's identifier or a property's prefix: text that is copied many times.
    NAME_BYTES = 512, Data, "the length of a name in the metadata";
    /// Area of one region.
    REGION_PIXELS = 1 << 30, Caller, "the region area in pixels";
    /// Distance of a region from the origin.
    COORDINATE = 1 << 40, Caller, "the region's distance from the origin";
    /// Regions of one read.
    BATCH_REGIONS = 1 << 20, Caller, "the number of regions in one read";
    /// Tiles under the regions of one read, counted once for each region.
    BATCH_TILES = 1 << 22, Caller, "the number of tiles that one read touches";
    /// Output of one read.
    BATCH_BYTES = 1 << 36, Caller, "the output of one read in bytes";
}
