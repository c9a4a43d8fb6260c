//! One tile on its way to the GPU, and the form in which it goes there.

use std::ops::Range;

use slidegate_codec::{Layout, StoredTile, TileHeader};
use slidegate_core::{PlannedTile, Rect, Result, Size, TiledImage};
use slidegate_cuda::{DeviceDecoder, SLOT_ALIGN, cropped_slot_size};

use crate::Level;
use crate::level::Binding;

/// A cropped tile starts at a multiple of the widest coding unit.
const CROP_ALIGN: u32 = 32;
/// It reaches this far beyond its window, so that the chroma filter finds the neighbours that the whole tile has.
const CROP_MARGIN: u32 = 8;

#[derive(Clone, Copy)]
pub(super) enum Form<'a> {
    /// Compressed, for this decoder.
    Encoded(&'a dyn DeviceDecoder),
    /// Plain samples, as they are stored.
    Plain,
    /// Decoded on the CPU, and counted so.
    DecodedOnCpu,
}

pub(super) struct WantedTile<'a> {
    /// Its position in the plan.
    pub position: usize,
    pub level: &'a Level,
    pub image: &'a TiledImage,
    pub tile: u64,
    /// The pixels that will be used.
    pub window: Rect,
    /// The columns that its slot has room for. A restart interval is many times as wide as a patch, so it is cropped.
    pub columns: Range<u32>,
    pub stored: StoredTile,
    pub form: Form<'a>,
    /// Whether it is decoded on the CPU if its decoder turns it down.
    pub rescue: bool,
}

impl<'a> WantedTile<'a> {
    /// Fails for a tile whose place in the file is impossible.
    pub fn new(position: usize, level: &'a Level, planned: &PlannedTile, whole: bool) -> Result<Self> {
        let Binding::Gpu(binding) = &level.binding else { unreachable!("groups are by binding") };
        let (image, tile) = (&*binding.image, planned.tile);
        let window = if whole { Rect::whole(image.visible(tile)) } else { planned.window };
        let stored = StoredTile::locate(image, tile, window)?;
        let form = match &binding.decoder {
            // A tile that is rebuilt has no part, and one whose colours are stored apart has several.
            _ if stored.parts().len() != 1 => Form::DecodedOnCpu,
            Some(decoder) => Form::Encoded(&**decoder),
            None if slidegate_codec::is_plain(image) => Form::Plain,
            None => Form::DecodedOnCpu,
        };
        let columns = match form {
            Form::Encoded(decoder) if image.is_in_intervals() && decoder.crops() => {
                let left = window.x.saturating_sub(CROP_MARGIN) / CROP_ALIGN * CROP_ALIGN;
                left..(window.right() + CROP_MARGIN).min(image.tile.width)
            }
            _ => 0..image.tile.width,
        };
        Ok(Self { position, level, image, tile, window, columns, stored, form, rescue: binding.rescue })
    }

    /// The part of a picture of `size` that its slot has room for.
    fn crop(&self, size: Size) -> Size {
        Size::new(size.width.min(self.columns.end) - self.columns.start, size.height)
    }

    /// The planes that `decoder` makes in its slot.
    pub fn layout(&self, decoder: &dyn DeviceDecoder, header: &TileHeader) -> Result<Layout> {
        let cropped = TileHeader { size: self.crop(header.size), ..header.clone() };
        Ok(Layout { left: self.columns.start, ..decoder.layout(&cropped)? })
    }

    /// The pixels that the CPU makes for its slot.
    pub fn rgb_layout(&self) -> Layout {
        Layout { left: self.columns.start, ..Layout::rgb(self.crop(self.image.visible(self.tile))) }
    }

    /// Tiles for which this is equal go to their decoder in one call, whatever their slides.
    pub fn call(&self) -> Option<(usize, u8)> {
        let Form::Encoded(decoder) = self.form else { return None };
        Some((std::ptr::from_ref(decoder).addr(), self.image.encoding.compression as u8))
    }

    /// Its room in pinned memory: the stored bytes, and then any pixels that the CPU makes of them.
    pub fn staging_bytes(&self) -> usize {
        let pixels = if matches!(self.form, Form::DecodedOnCpu) { self.slot_bytes() } else { 0 };
        (self.stored.room() + pixels).next_multiple_of(SLOT_ALIGN)
    }

    /// Its room on the device.
    pub fn slot_bytes(&self) -> usize {
        cropped_slot_size(self.image, self.columns.len() as u32)
    }
}
