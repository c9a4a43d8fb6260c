//! One opened file of a series, and the attributes that place it in the slide.

use std::sync::Arc;

use dicom_core::Tag;
use dicom_dictionary_std::tags;
use dicom_object::InMemDicomObject;
use slidegate_core::{Encoding, Error, ErrorKind, Mpp, Result, Size, Source, TiledImage, limits};

use crate::attributes::Attributes;
use crate::encoding;
use crate::header::{self, Header};
use crate::identity::Role;
use crate::series::Member;

pub(crate) struct Instance<'a> {
    pub member: &'a Member,
    pub source: Arc<Source>,
    pub header: Header,
    pub size: Size,
    pub tile: Size,
    pub grid: Size,
    pub frames: u32,
}

impl<'a> Instance<'a> {
    pub fn open(member: &'a Member) -> Result<Self> {
        Self::read(member).map_err(|error| member.blame(error))
    }

    fn read(member: &'a Member) -> Result<Self> {
        let source = match &member.in_zip {
            Some(source) => Arc::clone(source),
            None => Arc::new(slidegate_storage::open(&member.path)?),
        };
        if source.id() != member.id {
            return Err(Error::new(ErrorKind::Changed, "the file changed while the slide was being opened"));
        }
        let header = header::read(&source, &member.identity)?;
        let object = &header.object;
        let tile = Size::new(object.required_count(tags::COLUMNS)?, object.required_count(tags::ROWS)?);
        let frames = object.count(tags::NUMBER_OF_FRAMES)?.unwrap_or(1);
        limits::TILE_COUNT.check(frames.into())?;
        if frames == 0 {
            return Err(Error::malformed("NumberOfFrames is 0"));
        }
        let side = |tag, own| match object.count(tag)? {
            None if frames == 1 && member.identity.role != Role::Level => Ok(own),
            _ => object.required_count(tag),
        };
        let size = Size::new(
            side(tags::TOTAL_PIXEL_MATRIX_COLUMNS, tile.width)?,
            side(tags::TOTAL_PIXEL_MATRIX_ROWS, tile.height)?,
        );
        let grid = TiledImage::grid_for(size, tile)?;
        let instance = Self { member, source, header, size, tile, grid, frames };
        for name in instance.optical_paths().iter().chain([&instance.default_optical_path()]) {
            limits::NAME_BYTES
                .check(name.len() as u64)
                .map_err(|error| error.context("OpticalPathIdentifier"))?;
        }
        Ok(instance)
    }

    pub fn object(&self) -> &InMemDicomObject {
        &self.header.object
    }

    pub fn count(&self, tag: Tag) -> Result<Option<u32>> {
        self.object().count(tag).map_err(|error| self.member.blame(error))
    }

    pub fn encoding(&self) -> Result<Encoding> {
        encoding::read(self.object(), &self.member.identity.syntax).map_err(|error| self.member.blame(error))
    }

    /// A functional group that all frames share.
    pub fn shared(&self, group: Tag) -> Option<&InMemDicomObject> {
        self.object().sequence(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE).first()?.sequence(group).first()
    }

    /// A functional group as it holds for the first frame.
    pub fn group(&self, group: Tag) -> Option<&InMemDicomObject> {
        let frames = self.object().sequence(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE);
        self.shared(group).or_else(|| frames.first()?.sequence(group).first())
    }

    /// PixelSpacing is in millimetres, y then x.
    pub fn mpp(&self) -> Option<Mpp> {
        let [y, x] =
            self.group(tags::PIXEL_MEASURES_SEQUENCE).unwrap_or(self.object()).reals(tags::PIXEL_SPACING)?;
        Mpp::new(x * 1000.0, y * 1000.0)
    }

    pub fn orientation(&self) -> Option<[f64; 6]> {
        self.object().reals(tags::IMAGE_ORIENTATION_SLIDE)
    }

    /// The height of the first focal plane above the glass, in microns.
    pub fn z(&self) -> f64 {
        let origin = self.object().sequence(tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE).first();
        let mut places = self.group(tags::PLANE_POSITION_SLIDE_SEQUENCE).into_iter().chain(origin);
        places.find_map(|place| place.reals(tags::Z_OFFSET_IN_SLIDE_COORDINATE_SYSTEM)).map_or(0.0, |[z]| z)
    }

    /// The identifiers in OpticalPathSequence; an item without one goes by its index.
    pub fn optical_paths(&self) -> Vec<String> {
        let items = self.object().sequence(tags::OPTICAL_PATH_SEQUENCE).iter().enumerate();
        items
            .map(|(index, item)| item.text(tags::OPTICAL_PATH_IDENTIFIER).unwrap_or(index.to_string()))
            .collect()
    }

    /// The optical path of frames that do not name their own.
    pub fn default_optical_path(&self) -> String {
        let shared = self.shared(tags::OPTICAL_PATH_IDENTIFICATION_SEQUENCE);
        let named = shared.and_then(|group| group.text(tags::OPTICAL_PATH_IDENTIFIER));
        named.or_else(|| self.optical_paths().into_iter().next()).unwrap_or_else(|| "0".to_owned())
    }

    pub fn icc_profile(&self, optical_path: &str) -> Option<Vec<u8>> {
        let index = match self.optical_paths()[..] {
            [_] => Some(0),
            ref paths => paths.iter().position(|path| path == optical_path),
        };
        let own =
            index.and_then(|index| self.object().sequence(tags::OPTICAL_PATH_SEQUENCE)[index].icc_profile());
        own.or_else(|| self.object().icc_profile())
    }
}
