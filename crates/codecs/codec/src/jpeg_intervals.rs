//! The entropy-coded data of one JPEG scan, without its stuffing, and cut into its restart intervals.

use slidegate_core::{Error, Result, memory};

use crate::jpeg_header::corrupt;
use crate::jpeg_huffman::SPARE_BYTES;

const FIRST_RESTART: u8 = 0xD0;
const LAST_RESTART: u8 = 0xD7;

#[derive(Default)]
pub(crate) struct Intervals {
    /// The data, then [`SPARE_BYTES`].
    pub data: Vec<u8>,
    /// The byte at which each interval ends.
    pub ends: Vec<usize>,
}

pub(crate) fn left_over() -> Error {
    corrupt("data is left over after its last block")
}

pub(crate) fn ends_early() -> Error {
    corrupt("it ends before its last block")
}

impl Intervals {
    /// Takes the scan that starts `bytes`, which must have `count` intervals. Gives its length, which runs to the
    /// first marker that is no restart.
    pub fn read(&mut self, bytes: &[u8], count: usize) -> Result<usize> {
        let len = self.unstuff(bytes)?;
        // Some encoders put a marker after the last interval too.
        if self.ends.len() + 1 == count {
            self.ends.push(self.data.len());
        } else if self.ends.len() != count {
            return Err(corrupt(format!(
                "a scan has {} restart intervals, not {count}",
                self.ends.len() + 1
            )));
        }
        self.data.resize(self.data.len() + SPARE_BYTES, 0);
        Ok(len)
    }

    fn unstuff(&mut self, bytes: &[u8]) -> Result<usize> {
        self.data.clear();
        self.ends.clear();
        memory::reserve(&mut self.data, bytes.len() + SPARE_BYTES)?;
        let mut from = 0;
        for at in memchr::memchr_iter(0xFF, bytes) {
            let next = bytes.get(at + 1).copied();
            self.data.extend_from_slice(&bytes[from..at + usize::from(next == Some(0))]);
            from = at + 2;
            match next {
                None => break,
                Some(0) => {}
                Some(0xFF) => from = at + 1,
                Some(marker) if marker == FIRST_RESTART + (self.ends.len() % 8) as u8 => {
                    self.ends.push(self.data.len());
                }
                Some(FIRST_RESTART..=LAST_RESTART) => {
                    return Err(corrupt("a restart marker is missing or out of order"));
                }
                Some(_) => return Ok(at),
            }
        }
        Err(corrupt("a scan has no end"))
    }

    /// The whole bytes after the bit `end`.
    pub fn rest(&self, end: usize) -> &[u8] {
        &self.data[end.div_ceil(8)..self.data.len() - SPARE_BYTES]
    }

    /// Checks that only padding follows the bit `end`. Writers pad with zeros or with ones.
    pub fn check_padding(&self, end: usize) -> Result<()> {
        let is_all = |fill: u8| self.rest(end).iter().all(|&byte| byte == fill);
        if is_all(0) || is_all(0xFF) { Ok(()) } else { Err(left_over()) }
    }
}
