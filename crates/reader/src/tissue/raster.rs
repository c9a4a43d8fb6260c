//! A rectangle of values, and the neighbourhoods in it.

use std::ops::Range;

/// Values row by row. A place is an index into them.
#[derive(Clone)]
pub(crate) struct Raster<T> {
    pub width: usize,
    pub height: usize,
    pub values: Vec<T>,
}

impl<T> Raster<T> {
    pub fn from_fn(width: usize, height: usize, value: impl FnMut(usize) -> T) -> Self {
        Self { width, height, values: (0..width * height).map(value).collect() }
    }

    /// One of the same size, with a value for each place.
    pub fn like<U>(&self, value: impl FnMut(usize) -> U) -> Raster<U> {
        Raster::from_fn(self.width, self.height, value)
    }

    pub fn places(&self) -> Range<usize> {
        0..self.values.len()
    }

    /// The column and the row of a place.
    pub fn position(&self, place: usize) -> (usize, usize) {
        (place % self.width, place / self.width)
    }

    /// The places of a rectangle, as far as it lies inside.
    pub fn within(
        &self,
        columns: Range<usize>,
        rows: Range<usize>,
    ) -> impl Iterator<Item = usize> + Clone + use<T> {
        let (width, left, right) = (self.width, columns.start, columns.end.min(self.width));
        (rows.start..rows.end.min(self.height)).flat_map(move |y| y * width + left..y * width + right)
    }

    /// The places that are at most `reach` from `place` along each axis, itself included.
    pub fn around(&self, place: usize, reach: usize) -> impl Iterator<Item = usize> + Clone + use<T> {
        let (x, y) = self.position(place);
        self.within(x.saturating_sub(reach)..x + reach + 1, y.saturating_sub(reach)..y + reach + 1)
    }
}

impl<T> std::ops::Index<usize> for Raster<T> {
    type Output = T;

    fn index(&self, place: usize) -> &T {
        &self.values[place]
    }
}

impl<T> std::ops::IndexMut<usize> for Raster<T> {
    fn index_mut(&mut self, place: usize) -> &mut T {
        &mut self.values[place]
    }
}

impl Raster<bool> {
    /// The groups of set places that touch at a side or a corner.
    pub fn components(mut self) -> Vec<Vec<usize>> {
        let mut components = Vec::new();
        for first in self.places() {
            if !std::mem::take(&mut self[first]) {
                continue;
            }
            let (mut members, mut visited) = (vec![first], 0);
            while let Some(&place) = members.get(visited) {
                members.extend(self.around(place, 1).filter(|&near| std::mem::take(&mut self[near])));
                visited += 1;
            }
            components.push(members);
        }
        components
    }

    /// Sets every place that no empty square with `reach` places each way from its centre can cover. The outside
    /// is empty.
    pub fn close(&mut self, reach: usize) {
        // Each line starts with enough empty places to keep apart the lines, and the rows at either end.
        let (side, stride) = (2 * reach + 1, self.width + 2 * reach);
        let mut padded = vec![false; stride * (self.height + 4 * reach) + 2 * reach];
        let start = |row: usize| (row + 2 * reach) * stride + 2 * reach;
        for (row, line) in self.values.chunks(self.width).enumerate() {
            padded[start(row)..][..self.width].copy_from_slice(line);
        }
        // A place first says whether the square that starts there is empty, and then whether such a square covers it.
        for _ in 0..2 {
            spread(&mut padded, side, 1);
            spread(&mut padded, side, stride);
            padded.iter_mut().for_each(|value| *value = !*value);
            padded.reverse();
        }
        for (row, line) in self.values.chunks_mut(self.width).enumerate() {
            line.copy_from_slice(&padded[start(row)..][..line.len()]);
        }
    }
}

/// Sets each value if any is set of the `count` that start with it and lie `stride` apart.
fn spread(values: &mut [bool], count: usize, stride: usize) {
    let (mut covered, mut before) = (1, Vec::new());
    while covered < count {
        let step = covered.min(count - covered);
        values[step * stride..].clone_into(&mut before);
        values.iter_mut().zip(&before).for_each(|(value, later)| *value |= later);
        covered += step;
    }
}

#[test]
fn closing_fills_the_gaps_that_a_square_does_not_fit_and_moves_no_outline() {
    let (width, height, reach) = (23, 17, 2);
    let scattered = Raster::from_fn(width, height, |place| place * place % 29 == 4);
    let is_empty = |left: i32, top: i32| {
        let span = |start: i32| start.max(0) as usize..(start + 5).max(0) as usize;
        scattered.within(span(left), span(top)).all(|place| !scattered[place])
    };
    let right = scattered.like(|place| {
        let (x, y) = scattered.position(place);
        !(0..25).any(|at| is_empty(x as i32 - at % 5, y as i32 - at / 5))
    });
    let mut closed = scattered.clone();
    closed.close(reach);
    assert!(
        closed.values == right.values && closed.values != scattered.values && closed.values.contains(&false)
    );
}
