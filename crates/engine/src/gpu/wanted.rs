//! One tile on its way to the GPU, and the form in which it goes there.

use slidegate_codec::StoredTile;
use slidegate_core::{PlannedTile, Rect, Result, TiledImage};
use slidegate_cuda::{DeviceDecoder, SLOT_ALIGN, slot_size};

use crate::Level;
use crate::level::Binding;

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
        Ok(Self { position, level, image, tile, window, stored, form, rescue: binding.rescue })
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
        slot_size(self.image)
    }
}
