//! The table of TIFF dialects, which tells whose TIFF a file is from its first directory.

use slidegate_core::{Error, Result};
use tiff::tags::Tag;

use crate::file::{Directory, NDPI_FORMAT_FLAG, TiffFile};
use crate::slide::Builder;
use crate::{aperio, generic, leica, ndpi, ome, philips, qptiff, xml};

const XMP: Tag = Tag::Unknown(700);
const ARGOS_METADATA: Tag = Tag::Unknown(65000);
const LEICA_NAMESPACES: [&str; 2] =
    ["www.leica-microsystems.com/scn/2010/03/10", "www.leica-microsystems.com/scn/2010/10/01"];

const HAMAMATSU: &str = "hamamatsu";
const LEICA: &str = "leica";

/// Adds the levels, associated images and metadata of a chain of directories to a slide.
type Read = fn(&[Directory], &mut Builder) -> Result<()>;

/// One vendor's or standard's way to keep a slide in a TIFF.
pub(crate) struct Dialect {
    /// The slide's `format`, which is OpenSlide's name for the vendor where it has one.
    pub name: &'static str,
    detect: fn(&Clues) -> Result<bool>,
    /// `None` leaves the file to OpenSlide.
    pub read: Option<Read>,
}

impl Dialect {
    /// Whether OpenSlide gets a file that `read` calls unsupported. On other dialects it would give wrong pixels.
    pub fn leaves_variants_to_openslide(&self) -> bool {
        [HAMAMATSU, LEICA].contains(&self.name)
    }
}

/// The first match wins.
static DIALECTS: &[Dialect] = &[
    Dialect {
        name: HAMAMATSU,
        detect: |clues| Ok(clues.first.has(NDPI_FORMAT_FLAG)),
        read: Some(ndpi::read),
    },
    Dialect { name: "trestle", detect: |clues| Ok(clues.software.starts_with("MedScan")), read: None },
    Dialect {
        name: "aperio",
        detect: |clues| Ok(clues.description.starts_with("Aperio")),
        read: Some(aperio::read),
    },
    Dialect {
        name: "motic",
        detect: |clues| Ok(clues.description.starts_with("Motic")),
        read: Some(aperio::read),
    },
    Dialect { name: "qptiff", detect: |clues| Ok(clues.xml_root == qptiff::ROOT), read: Some(qptiff::read) },
    Dialect { name: "ome-tiff", detect: |clues| Ok(clues.xml_root == "OME"), read: Some(ome::read) },
    Dialect {
        name: "huron",
        detect: |clues| Ok(clues.first.text(Tag::Make)?.starts_with("Huron")),
        read: None,
    },
    Dialect {
        name: "argos",
        detect: |clues| Ok(clues.first.text(ARGOS_METADATA)?.contains("Argos.Scan.Metadata")),
        read: None,
    },
    Dialect {
        name: LEICA,
        detect: |clues| Ok(LEICA_NAMESPACES.iter().any(|name| clues.description.contains(name))),
        read: Some(leica::read),
    },
    Dialect {
        name: "philips",
        detect: |clues| Ok(clues.software.starts_with("Philips") && clues.has_philips_xml()),
        read: Some(philips::read),
    },
    Dialect { name: "ventana", detect: |clues| Ok(clues.first.text(XMP)?.contains("<iScan")), read: None },
    // The last resort, because reading a vendor's file this way gives the wrong picture.
    Dialect {
        name: "generic-tiff",
        detect: |clues| refuse_lookalikes(clues).map(|()| true),
        read: Some(generic::read),
    },
];

/// The first directory, and the parts of it that several dialects look at.
struct Clues<'a> {
    first: Directory<'a>,
    description: String,
    software: String,
    /// The name of the description's root element; empty unless it is XML.
    xml_root: String,
}

impl<'a> Clues<'a> {
    fn of(file: &'a TiffFile) -> Result<Self> {
        let first = file.first()?;
        let description = first.text(Tag::ImageDescription)?;
        let software = first.text(Tag::Software)?;
        let xml_root = xml::root_name(&description).unwrap_or_default();
        Ok(Self { first, description, software, xml_root })
    }

    fn has_philips_xml(&self) -> bool {
        self.xml_root == "DataObject" && self.description.contains("DPUfsImport")
    }
}

pub(crate) fn detect(file: &TiffFile) -> Result<&'static Dialect> {
    let clues = Clues::of(file)?;
    for dialect in DIALECTS {
        if (dialect.detect)(&clues)? {
            return Ok(dialect);
        }
    }
    Err(Error::unsupported("a TIFF of no known dialect"))
}

/// Refuses the formats that nobody here reads and that would pass for generic.
fn refuse_lookalikes(clues: &Clues) -> Result<()> {
    let Clues { description, software, xml_root, .. } = clues;
    let several =
        |key: &str| description.lines().any(|line| line.strip_prefix(key).is_some_and(|n| n != "1"));
    if software.starts_with("Philips") || clues.has_philips_xml() {
        // The levels are probably padded, and only the pair says by how much.
        Err(Error::unsupported("a Philips TIFF that lacks its Software tag or its DPUfsImport XML"))
    } else if xml_root == "scn" {
        Err(Error::unsupported("a Leica SCN file of an unknown version"))
    } else if description.starts_with("ImageJ=") && several("images=") {
        Err(Error::unsupported("an ImageJ stack of several channels, slices or frames"))
    } else {
        Ok(())
    }
}
