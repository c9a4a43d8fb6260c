//! Groups of horizontal bars, as a PNG that reads on a phone and as text.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use crate::plot::{COLOURS, draw, label, render, shorten};
use crate::text::plain;

/// The PNG's width in pixels. The page shows the PNG at two thirds of this.
pub const WIDTH: i32 = 660;
const BARS_LEFT: i32 = 160;
const LONGEST_BAR: i32 = 370;
const ROW: i32 = 30;
const GAP: i32 = 12;
/// The characters of the longest bar in a terminal.
const LONGEST_TEXT_BAR: usize = 40;

pub struct Bar {
    pub name: String,
    pub value: f64,
    pub label: String,
}

/// The first bar is the one to look at, and the others are there to compare it with.
pub struct BarGroup {
    pub title: String,
    pub bars: Vec<Bar>,
}

impl BarGroup {
    /// A bar's length, from 0 to 1. A group that compares bars has a scale of its own. A lone bar would fill
    /// its own scale whatever its value, so it takes that of the longest bar in `all` the groups.
    fn share(&self, bar: &Bar, all: &[Self]) -> f64 {
        let scaled_by = if self.bars.len() > 1 { std::slice::from_ref(self) } else { all };
        let values = scaled_by.iter().flat_map(|group| &group.bars).map(|bar| bar.value);
        bar.value / values.fold(f64::MIN_POSITIVE, f64::max)
    }
}

pub fn png(title: &str, groups: &[BarGroup]) -> Result<Vec<u8>> {
    let height = 44 + groups.iter().map(|group| GAP + ROW * (1 + group.bars.len() as i32)).sum::<i32>();
    render(WIDTH, height, |area| {
        label(area, title, (4, 20), 26, HPos::Left)?;
        let mut y = 24;
        for group in groups {
            y += GAP + ROW;
            label(area, &shorten(&group.title, 56), (4, y), 23, HPos::Left)?;
            for (index, bar) in group.bars.iter().enumerate() {
                y += ROW;
                let end = BARS_LEFT + ((group.share(bar, groups) * f64::from(LONGEST_BAR)) as i32).max(2);
                // The first colour is a grey.
                let colour = COLOURS[usize::from(index == 0)];
                label(area, &shorten(&bar.name, 12), (BARS_LEFT - 10, y), 23, HPos::Right)?;
                draw(area, Rectangle::new([(BARS_LEFT, y - 10), (end, y + 11)], colour.filled()))?;
                label(area, &bar.label, (end + 10, y), 23, HPos::Left)?;
            }
        }
        Ok(())
    })
}

/// A line for each bar of the groups that compare something.
pub fn text(all: &[BarGroup]) -> String {
    let groups: Vec<_> = all.iter().filter(|group| group.bars.len() > 1).collect();
    let kind = |group: &BarGroup| shorten(group.title.split(':').next().unwrap_or_default(), 26);
    let width = groups.iter().map(|group| kind(group).chars().count()).max().unwrap_or(0);
    let mut out = String::new();
    for group in groups {
        for (index, bar) in group.bars.iter().enumerate() {
            let kind = if index == 0 { kind(group) } else { String::new() };
            let length = ((group.share(bar, all) * LONGEST_TEXT_BAR as f64).round() as usize).max(1);
            let stroke = if index == 0 { "█" } else { "░" }.repeat(length);
            out +=
                &format!("  {kind:width$}  {:>10} {stroke} {}\n", shorten(&bar.name, 12), plain(&bar.label));
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_bar_is_drawn_to_the_scale_of_the_longest() {
        let bar = |&value: &f64| Bar { name: String::new(), value, label: String::new() };
        let groups = [&[1.0, 2.0][..], &[1.0, 8.0], &[1.0]]
            .map(|values| BarGroup { title: String::new(), bars: values.iter().map(bar).collect() });
        assert_eq!(groups.each_ref().map(|group| group.share(&group.bars[0], &groups)), [0.5, 0.125, 0.125]);
    }
}
