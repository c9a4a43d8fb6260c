//! The bits of a packet header, and the tag trees that are coded in them.

use crate::Area;

/// Reads from the high end of each byte. Past the end it gives zeros, and [`Bits::finish`] says so.
pub(crate) struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
    byte: u8,
    left: u32,
}

impl<'a> Bits<'a> {
    pub fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at, byte: 0, left: 0 }
    }

    fn load(&mut self) {
        self.left = if self.byte == 0xFF { 7 } else { 8 };
        self.byte = self.bytes.get(self.at).copied().unwrap_or(0);
        self.at += 1;
    }

    #[inline]
    pub fn bit(&mut self) -> bool {
        if self.left == 0 {
            self.load();
        }
        self.left -= 1;
        self.byte >> self.left & 1 != 0
    }

    /// A number of at most 32 bits.
    pub fn number(&mut self, mut len: u32) -> u32 {
        let mut value = 0;
        while len > 0 {
            if self.left == 0 {
                self.load();
            }
            let taken = len.min(self.left);
            (len, self.left) = (len - taken, self.left - taken);
            value = value << taken | u32::from(self.byte) >> self.left & ((1 << taken) - 1);
        }
        value
    }

    pub fn overran(&self) -> bool {
        self.at > self.bytes.len()
    }

    /// The first byte after the header, if the header lay inside the bytes.
    pub fn finish(mut self) -> Option<usize> {
        if self.byte == 0xFF {
            self.load();
        }
        (!self.overran()).then_some(self.at)
    }
}

/// What is known of the least value under one node of a tag tree.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Node {
    floor: u16,
    exact: bool,
}

/// The shape of a tag tree. Its nodes are kept level by level, from the root.
#[derive(Clone, Copy)]
pub(crate) struct TagTree {
    last_column: u32,
    last_row: u32,
}

impl TagTree {
    /// `cells` is not empty.
    pub fn over(cells: Area) -> Self {
        Self { last_column: cells.x.len() - 1, last_row: cells.y.len() - 1 }
    }

    /// Each level's height above the leaves, its columns and its rows.
    fn levels(self) -> impl Iterator<Item = (u32, usize, usize)> {
        let root = u32::BITS - (self.last_column | self.last_row).leading_zeros();
        (0..root + 1)
            .rev()
            .map(move |up| (up, (self.last_column >> up) as usize + 1, (self.last_row >> up) as usize + 1))
    }

    pub fn nodes(self) -> usize {
        self.levels().map(|(_, columns, rows)| columns * rows).sum()
    }

    /// A leaf's value, if it is below `limit`.
    pub fn read(self, nodes: &mut [Node], [x, y]: [u32; 2], limit: u16, bits: &mut Bits<'_>) -> Option<u16> {
        let (mut first, mut floor) = (0, 0);
        for (up, columns, rows) in self.levels() {
            let node = &mut nodes[first + (y >> up) as usize * columns + (x >> up) as usize];
            node.floor = node.floor.max(floor);
            while !node.exact && node.floor < limit {
                node.exact = bits.bit();
                node.floor += u16::from(!node.exact);
            }
            if node.floor >= limit {
                return None;
            }
            (first, floor) = (first + columns * rows, node.floor);
        }
        Some(floor)
    }
}
