//! Drawing a grid of small charts as one compact PNG. The font is built in.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::{Result, anyhow, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use slidegate_evidence::Interval;

use crate::text::{group, plain};

/// Pixels of one chart. The page shows them at two thirds of this, which smooths the lines.
const PANEL: (i32, i32) = (560, 380);
const COLUMNS: usize = 3;
const LEGEND_ROW: i32 = 32;
const FONT: &str = "slidegate";
const INK: RGBColor = RGBColor(40, 44, 52);
const GRID: RGBColor = RGBColor(224, 226, 230);

/// Okabe and Ito's colours, which stay apart under colour blindness, and two greys. Then four more, for
/// contenders of the user's own.
pub const COLOURS: [RGBColor; 12] = [
    RGBColor(120, 120, 120),
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
    RGBColor(110, 50, 160),
    RGBColor(150, 170, 30),
    RGBColor(130, 70, 20),
    RGBColor(220, 30, 110),
];

pub type Area<'a> = DrawingArea<BitMapBackend<'a>, Shift>;

pub struct Series {
    pub name: String,
    /// A contender keeps its colour in every plot.
    pub colour: usize,
    /// A value, or none, at each of the panel's categories.
    pub values: Vec<Option<Interval>>,
}

pub struct Panel {
    /// The title may have a second line.
    pub title: String,
    pub categories: Vec<String>,
    pub series: Vec<Series>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Lines with intervals, on a logarithmic scale.
    Lines,
    /// Bars on a logarithmic scale.
    Bars,
    /// Bars on a linear scale, from 0 to a little over 1.
    Shares,
}

/// Charts with categories along the bottom.
pub struct Plot {
    pub title: &'static str,
    pub x_title: &'static str,
    pub tick: fn(f64) -> String,
    /// A value that is always in view, and ruled.
    pub rule: Option<f64>,
    pub style: Style,
    pub panels: Vec<Panel>,
}

impl Plot {
    /// The width at which a page should show the plot.
    pub fn shown_width(&self) -> i32 {
        self.columns() * PANEL.0 * 2 / 3
    }

    fn columns(&self) -> i32 {
        if self.panels.len() == 4 { 2 } else { self.panels.len().clamp(1, COLUMNS) as i32 }
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        let (columns, width) = (self.columns(), self.columns() * PANEL.0);
        let legend = group(self.panels.iter().flat_map(|panel| &panel.series), |series| series.colour);
        let per_row = columns * 2;
        let top = 44 + LEGEND_ROW * ((legend.len() as i32 + per_row - 1) / per_row);
        let height = top + PANEL.1 * ((self.panels.len() as i32 + columns - 1) / columns);
        render(width, height, |area| {
            label(area, self.title, (12, 22), 24, HPos::Left)?;
            for (index, (colour, series)) in (0..).zip(&legend) {
                let (x, y) = (12 + index % per_row * PANEL.0 / 2, 58 + index / per_row * LEGEND_ROW);
                draw(
                    area,
                    Rectangle::new([(x, y - 7), (x + 14, y + 7)], COLOURS[colour % COLOURS.len()].filled()),
                )?;
                label(area, &shorten(&series[0].name, 24), (x + 22, y), 21, HPos::Left)?;
            }
            for (index, panel) in (0..).zip(&self.panels) {
                let corner = (index % columns * PANEL.0, top + index / columns * PANEL.1);
                self.panel(&area.clone().shrink(corner, PANEL), panel)?;
            }
            Ok(())
        })
    }

    fn panel(&self, area: &Area, panel: &Panel) -> Result<()> {
        let (title, second) = panel.title.split_once('\n').unwrap_or((&panel.title, ""));
        let top = if second.is_empty() { 48 } else { 66 };
        let (left, right, bottom, bars) = (96, PANEL.0 - 16, PANEL.1 - 66, self.style != Style::Lines);
        let values = panel.series.iter().flat_map(|series| series.values.iter().flatten());
        // A wild interval is cut off at the frame, rather than squeezing everything else flat.
        let ends =
            values.flat_map(|value| [value.low.max(value.median / 2.0), value.high.min(value.median * 2.0)]);
        let (least, most) =
            ends.chain(self.rule).fold((f64::MAX, 0.0_f64), |(a, b), end| (a.min(end), b.max(end)));
        let (ticks, scale, headroom): (_, fn(f64) -> f64, _) = match self.style {
            Style::Shares => (vec![0.0, 0.25, 0.5, 0.75, 1.0], |value| value, 0.1),
            _ => (ticks(if bars { least / 2.0 } else { least }, most), f64::ln, 0.0),
        };
        let (floor, ceiling) = (scale(ticks[0]), scale(ticks[ticks.len() - 1]) + headroom);
        let y = |value: f64| {
            let height = ((scale(value) - floor) / (ceiling - floor)).clamp(0.0, 1.0);
            bottom - (height * f64::from(bottom - top)) as i32
        };
        let step = (right - left) / panel.categories.len().max(1) as i32;
        let x = |index: i32| left + step * index + step / 2;
        let line = |from, to, style: ShapeStyle| draw(area, PathElement::new([from, to], style));

        label(area, &shorten(title, 40), (left, 24), 22, HPos::Left)?;
        label(area, &shorten(second, 44), (left, 48), 19, HPos::Left)?;
        label(area, self.x_title, ((left + right) / 2, bottom + 46), 19, HPos::Center)?;
        for tick in &ticks {
            line((left, y(*tick)), (right, y(*tick)), GRID.stroke_width(1))?;
            label(area, &(self.tick)(*tick), (left - 8, y(*tick)), 19, HPos::Right)?;
        }
        if let Some(rule) = self.rule {
            line((left, y(rule)), (right, y(rule)), INK.stroke_width(2))?;
        }
        for (index, category) in (0..).zip(&panel.categories) {
            label(area, category, (x(index), bottom + 18), 19, HPos::Center)?;
        }
        let many = panel.series.len() as i32;
        let pitch = (step * 4 / 5 / many.max(1)).clamp(1, if bars { 24 } else { 5 });
        for (place, series) in (0..).zip(&panel.series) {
            let colour = COLOURS[series.colour % COLOURS.len()];
            let mut last = None;
            for (index, value) in (0..).zip(&series.values) {
                let x = x(index) + pitch * place - pitch * (many - 1) / 2;
                let here = value.map(|value| (x, y(value.median)));
                if let (Some(value), Some(here)) = (value, here) {
                    if bars {
                        draw(
                            area,
                            Rectangle::new(
                                [(x - pitch / 2, here.1), (x + (pitch - 1) / 2, bottom)],
                                colour.filled(),
                            ),
                        )?;
                        continue;
                    }
                    line(last.unwrap_or(here), here, colour.stroke_width(3))?;
                    line((x, y(value.low)), (x, y(value.high)), colour.stroke_width(2))?;
                    for end in [value.low, value.high] {
                        line((x - 5, y(end)), (x + 5, y(end)), colour.stroke_width(2))?;
                    }
                    draw(area, Circle::new(here, 4, colour.filled()))?;
                }
                last = here.or(last);
            }
        }
        Ok(())
    }
}

/// A PNG of what `paint` draws on white.
pub fn render(width: i32, height: i32, paint: impl FnOnce(&Area) -> Result<()>) -> Result<Vec<u8>> {
    static REGISTERED: OnceLock<bool> = OnceLock::new();
    let register =
        || plotters::style::register_font(FONT, FontStyle::Normal, dejavu::sans::regular()).is_ok();
    ensure!(*REGISTERED.get_or_init(register), "the built-in font is not valid");

    let mut pixels = vec![255; width as usize * height as usize * 3];
    paint(&BitMapBackend::with_buffer(&mut pixels, (width as u32, height as u32)).into_drawing_area())?;
    encode(&pixels, width as u32, height as u32)
}

pub fn draw<E>(area: &Area, element: E) -> Result<()>
where
    for<'a> &'a E: plotters::element::PointCollection<'a, (i32, i32)>,
    E: for<'b> plotters::element::Drawable<BitMapBackend<'b>>,
{
    area.draw(&element).map_err(|error| anyhow!("cannot draw a plot: {error}"))
}

pub fn label(area: &Area, text: &str, at: (i32, i32), size: i32, side: HPos) -> Result<()> {
    let style = (FONT, size).into_font().color(&INK).pos(Pos::new(side, VPos::Center));
    area.draw_text(text, &style, at).map_err(|error| anyhow!("cannot draw a plot: {error}"))
}

pub fn shorten(text: &str, most: usize) -> String {
    let chars: Vec<_> = plain(text).chars().collect();
    if chars.len() <= most {
        return chars.into_iter().collect();
    }
    chars[..most / 2].iter().chain(&['…']).chain(&chars[chars.len() - most / 2..]).collect()
}

/// At least two round values, from `least` or below to `most` or above.
fn ticks(least: f64, most: f64) -> Vec<f64> {
    let least = least.clamp(1e-12, 1e12);
    let most = most.clamp(least, 1e12);
    let (steps, stride): (&[f64], _) = match most / least {
        ..100.0 => (&[1.0, 2.0, 5.0], 1),
        ..1e6 => (&[1.0], 1),
        _ => (&[1.0], 2),
    };
    let powers = (-14..=14).step_by(stride).map(|power| 10.0_f64.powi(power));
    let all: Vec<_> = powers.flat_map(|power| steps.iter().map(move |step| step * power)).collect();
    let last = all.partition_point(|tick| *tick < most);
    all[(all.partition_point(|tick| *tick <= least) - 1).min(last - 1)..=last].to_vec()
}

/// A PNG of few colours: the chart's own, and shades of ink for the edges of letters.
fn encode(pixels: &[u8], width: u32, height: u32) -> Result<Vec<u8>> {
    let pixels = pixels.as_chunks::<3>().0;
    let shade = |step: u32| {
        [INK.0, INK.1, INK.2].map(|ink| (u32::from(ink) + (255 - u32::from(ink)) * step / 6) as u8)
    };
    let own = COLOURS.iter().chain([&GRID]).map(|colour| [colour.0, colour.1, colour.2]);
    let palette: Vec<_> = (0..=6).map(shade).chain(own).collect();
    let mut nearest = BTreeMap::new();
    let index = |pixel: &[u8; 3]| {
        *nearest.entry(*pixel).or_insert_with(|| {
            let distance =
                |entry: &[u8; 3]| (0..3).map(|c| u32::from(entry[c].abs_diff(pixel[c])).pow(2)).sum::<u32>();
            (0..).zip(&palette).min_by_key(|entry| distance(entry.1)).map_or(0_u8, |entry| entry.0)
        })
    };
    let indexes: Vec<_> = pixels.iter().map(index).collect();

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_depth(png::BitDepth::Eight);
    encoder.set_palette(palette.concat());
    encoder.set_compression(png::Compression::High);
    encoder.set_filter(png::Filter::NoFilter);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&indexes)?;
    writer.finish()?;
    Ok(file)
}

#[test]
fn ticks_enclose_any_range() {
    assert_eq!(ticks(0.3, 3.1), [0.2, 0.5, 1.0, 2.0, 5.0]);
    assert_eq!(ticks(1.0, 1.0), [0.5, 1.0]);
    assert!([(0.0, f64::INFINITY), (f64::MAX, 0.0)].iter().all(|range| ticks(range.0, range.1).len() >= 2));
}
