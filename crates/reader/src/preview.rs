//! A picture of a slide with its mask and its grid, to check them by eye.

use slidegate_codec::{Turn, View};
use slidegate_core::{Error, Result, RgbImage, Size, memory};

use crate::tissue::survey::{self, Survey};
use crate::{Corner, Interrupt, Mask, PatchSpec, Slide, tissue};

/// What lies outside the mask is mixed with this much of this colour.
const SHADE: ([f32; 3], f32) = ([70.0, 80.0, 100.0], 0.35);
const OUTLINE: ([f32; 3], f32) = ([0.0, 200.0, 60.0], 1.0);
/// The lines of the grid let the tissue show through, since on a large slide they cover much of it.
const GRID: ([f32; 3], f32) = ([0.0, 40.0, 255.0], 0.4);

fn mix(pixel: &mut [u8; 3], (colour, share): ([f32; 3], f32)) {
    *pixel = [0, 1, 2].map(|at| (f32::from(pixel[at]) * (1.0 - share) + colour[at] * share + 0.5) as u8);
}

impl Slide {
    /// The slide within `bounds`: shaded outside `mask`, which is outlined in green, and with a blue frame around
    /// the patch at each of `corners`.
    pub fn preview(
        &self,
        mask: &Mask,
        spec: &PatchSpec,
        corners: &[Corner],
        bounds: Size,
        interrupt: &Interrupt,
    ) -> Result<RgbImage> {
        let (size, extent) = (self.fitted(bounds)?, self.patch_geometry(spec)?.extent);
        let (whole, width) = (self.info().levels[0], size.width as usize);
        let step = [(whole.width, size.width), (whole.height, size.height)]
            .map(|(a, b)| f64::from(a) / f64::from(b));
        let mut pixels = self.backdrop(size, step[0], interrupt)?;

        let mut is_framed = memory::zeroed(size.pixels() as usize)?;
        for corner in corners {
            let span = |axis: usize| {
                [0.0, extent[axis]].map(|at| ((corner[axis] as f64 + at) / step[axis]).floor() as i64)
            };
            let ([left, right], [top, bottom]) = (span(0), span(1));
            let (columns, rows) = (0..i64::from(size.width), 0..i64::from(size.height));
            let across = (left.max(0)..columns.end.min(right + 1)).flat_map(|x| [(x, top), (x, bottom)]);
            let down = (top.max(0)..rows.end.min(bottom + 1)).flat_map(|y| [(left, y), (right, y)]);
            for (x, y) in across.chain(down).filter(|(x, y)| columns.contains(x) && rows.contains(y)) {
                is_framed[y as usize * width + x as usize] = 1;
            }
        }

        let inside = mask.to_pixels(size)?;
        for (place, pixel) in pixels.as_chunks_mut().0.iter_mut().enumerate() {
            let beside =
                [(place % width > 0).then(|| place - 1), (place % width + 1 < width).then_some(place + 1)];
            let mut neighbours =
                beside.into_iter().chain([place.checked_sub(width), Some(place + width)]).flatten();
            if inside[place] == 0 {
                mix(pixel, if neighbours.any(|near| inside.get(near) == Some(&1)) { OUTLINE } else { SHADE });
            }
            if is_framed[place] != 0 {
                mix(pixel, GRID);
            }
        }
        Ok(RgbImage { size, pixels })
    }

    /// As a thumbnail, but cheap on a slide with no small level, and made in spite of bad tiles.
    fn backdrop(&self, size: Size, step: f64, interrupt: &Interrupt) -> Result<Vec<u8>> {
        // Sampling needs the detail that tissue is found in.
        let step = if survey::is_sampled(self, step) { step.min(tissue::step(self)) } else { step };
        let picture = Survey::read(self, step, true, interrupt)?.picture;
        let view = View::whole(Size::new(picture.width as u32, picture.height as u32), size);
        let mut pixels = memory::zeroed(size.rgb_bytes())?;
        view.resample(picture.values.as_flattened(), Turn::default(), &mut pixels);
        Ok(pixels)
    }
}

/// Packed RGB8 as the bytes of a PNG file.
pub fn encode_png(pixels: &[u8], size: Size) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, size.width, size.height);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let written =
        encoder.write_header().and_then(|mut writer| writer.write_image_data(pixels).and(writer.finish()));
    written.map_err(|cause| Error::request(format!("writing a PNG of {size}: {cause}")))?;
    Ok(file)
}
