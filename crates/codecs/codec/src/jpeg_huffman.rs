//! The Huffman codes of a sequential JPEG scan (ITU-T T.81, annexes C and F): decodes a block, or passes over it.
//!
//! Most of a tile's blocks lie outside the wanted window, and are only checked. For those, one lookup passes over
//! all the symbols that start in the next twelve bits.

use slidegate_core::Error;

use crate::jpeg_header::corrupt;
use crate::jpeg_lanes::LANES;

/// The bytes that must follow a scan's data. A block is read before it is known to end inside the scan, and takes
/// at most 31 bits for each coefficient.
pub(crate) const SPARE_BYTES: usize = 64 * 4 + 8;

const LOOKUP_BITS: u32 = 12;
const LOOKUP: usize = 1 << LOOKUP_BITS;

// A step through a block has the bits that it takes in its low five, and above them the coefficients that it
// advances by. So steps are joined by adding them.
const ADVANCE_SHIFT: u32 = 5;
/// The advance of the symbol that ends a block, which is more than the runs in one lookup add up to.
const END_OF_BLOCK: u32 = 512;
/// The advance of a lookup whose first code is too long for it.
const LONG_CODE: u32 = 256;

/// What is wrong with a block.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    UnknownCode,
    PastBlock,
}

impl Fault {
    pub fn error(self) -> Error {
        corrupt(match self {
            Fault::UnknownCode => "it holds a code that its Huffman table lacks",
            Fault::PastBlock => "a block has more than 64 coefficients",
        })
    }
}

/// A code and the value that follows it.
#[derive(Clone, Copy, Default)]
struct Symbol {
    /// The bits of both, or 0 in a lookup whose code is too long for it.
    bits: u8,
    /// The bits of the value.
    size: u8,
    advance: u16,
}

impl Symbol {
    fn new(length: u32, name: u8, is_dc: bool) -> Self {
        let (run, size) = (name >> 4, name & 15);
        let ends = !is_dc && size == 0 && run != 15;
        let advance = if ends { END_OF_BLOCK as u16 } else { u16::from(run) + 1 };
        Self { bits: length as u8 + size, size, advance }
    }

    /// Its signed value, from bits that start with its code.
    #[inline(always)]
    fn value(self, next: u64) -> i32 {
        let mask = (1i32 << (self.size & 15)).wrapping_sub(1);
        let magnitude = next.wrapping_shr(u32::from(self.bits).wrapping_neg()) as i32 & mask;
        // The sign cannot be predicted, so it must not be a branch.
        let is_negative = magnitude <= mask >> 1;
        std::hint::select_unpredictable(is_negative, magnitude.wrapping_sub(mask), magnitude)
    }
}

/// One table of a DHT segment, with its lookups.
pub(crate) struct Table {
    /// Its 16 counts and its symbols.
    definition: Vec<u8>,
    is_dc: bool,
    symbols: Box<[Symbol; LOOKUP]>,
    /// From `1 << n` on, the step over every symbol whose code lies within `n` given bits.
    steps: Box<[u16; 2 * LOOKUP]>,
}

impl Table {
    /// `definition` must make a prefix code, as those of [`crate::JpegScan`] do.
    pub fn new(definition: &[u8], is_dc: bool) -> Self {
        let (symbols, steps) = (Box::new([Symbol::default(); LOOKUP]), Box::new([0; 2 * LOOKUP]));
        let mut table = Self { definition: definition.to_vec(), is_dc, symbols, steps };
        let short: Vec<_> = table.codes().take_while(|&(length, ..)| length <= LOOKUP_BITS).collect();
        for &(length, code, symbol) in &short {
            let free = LOOKUP_BITS - length;
            table.symbols[code << free..(code + 1) << free].fill(symbol);
        }
        if !is_dc {
            table.join_steps(&short);
        }
        table
    }

    pub fn is(&self, definition: &[u8], is_dc: bool) -> bool {
        self.is_dc == is_dc && self.definition == definition
    }

    /// Each code's length, bits and symbol, from the shortest.
    fn codes(&self) -> impl Iterator<Item = (u32, usize, Symbol)> {
        let (counts, names) = self.definition.split_at(16);
        let lengths =
            (1..).zip(counts).flat_map(|(length, &count)| std::iter::repeat_n(length, count.into()));
        let mut taken = 0;
        lengths.zip(names).map(move |(length, &name): (u32, _)| {
            let code = taken >> (16 - length);
            taken += 1 << (16 - length);
            (length, code, Symbol::new(length, name, self.is_dc))
        })
    }

    fn join_steps(&mut self, short: &[(u32, usize, Symbol)]) {
        for given in 1..=LOOKUP_BITS {
            let (shorter, steps) = self.steps.split_at_mut(1 << given);
            for &(length, code, symbol) in short.iter().take_while(|&&(length, ..)| length <= given) {
                let own = u16::from(symbol.bits) | symbol.advance << ADVANCE_SHIFT;
                let steps = &mut steps[code << (given - length)..(code + 1) << (given - length)];
                let left = given.saturating_sub(symbol.bits.into());
                if left == 0 || u32::from(symbol.advance) == END_OF_BLOCK {
                    steps.fill(own);
                    continue;
                }
                for same_value in steps.chunks_exact_mut(1 << left) {
                    same_value
                        .iter_mut()
                        .zip(&shorter[1 << left..])
                        .for_each(|(step, rest)| *step = own + rest);
                }
            }
        }
        let long = (LONG_CODE << ADVANCE_SHIFT) as u16;
        self.steps[LOOKUP..].iter_mut().for_each(|step| *step = if *step == 0 { long } else { *step });
    }

    #[cold]
    fn long_symbol(&self, next: u64) -> Result<Symbol, Fault> {
        self.search(next).map(|(length, name)| Symbol::new(length, name, self.is_dc))
    }

    /// The length and the symbol of the code that `next` starts with.
    fn search(&self, next: u64) -> Result<(u32, u8), Fault> {
        let (mut first, mut index) = (0, 16);
        for (length, &count) in (1..).zip(&self.definition[..16]) {
            let rank = (next >> (64 - length)) as usize - first;
            if rank < count.into() {
                return Ok((length, self.definition[index + rank]));
            }
            (first, index) = (2 * (first + usize::from(count)), index + usize::from(count));
        }
        Err(Fault::UnknownCode)
    }

    #[inline(always)]
    fn symbol(&self, next: u64) -> Result<Symbol, Fault> {
        let symbol = self.symbols[(next >> (64 - LOOKUP_BITS)) as usize];
        if symbol.bits == 0 { self.long_symbol(next) } else { Ok(symbol) }
    }
}

/// A place in a scan's unstuffed data, which ends in [`SPARE_BYTES`].
pub(crate) struct Bits<'a> {
    pub data: &'a [u8],
    pub at: usize,
}

impl Bits<'_> {
    /// At least 57 bits, from the top.
    #[inline(always)]
    fn peek(&self) -> u64 {
        let word = self.data[self.at / 8..self.at / 8 + 8].try_into().unwrap_or_default();
        u64::from_be_bytes(word) << (self.at % 8)
    }

    /// Reads a number of up to 16 bits.
    pub fn take(&mut self, count: u32) -> u32 {
        let value = (self.peek() >> 48) as u32 >> (16 - count);
        self.at += count as usize;
        value
    }

    /// Reads a code alone, and gives its symbol as the table has it.
    pub fn name(&mut self, table: &Table) -> Result<u8, Fault> {
        let (length, name) = table.search(self.peek())?;
        self.at += length as usize;
        Ok(name)
    }

    /// Reads the difference that starts a block.
    #[inline(always)]
    pub fn dc(&mut self, table: &Table) -> Result<i32, Fault> {
        let next = self.peek();
        let symbol = table.symbol(next)?;
        self.at += usize::from(symbol.bits);
        Ok(symbol.value(next))
    }

    /// Reads the rest of a block into one lane of `coefficients`, which are in zigzag order and start as zeros.
    #[inline(always)]
    pub fn ac(
        &mut self,
        table: &Table,
        coefficients: &mut [[i32; LANES]; 64],
        lane: usize,
    ) -> Result<(), Fault> {
        let mut place = 0;
        loop {
            let mut next = self.peek();
            // The bits hold a second symbol if the first, of at most 26, leaves room for the longest.
            for _ in 0..2 {
                let symbol = table.symbol(next)?;
                self.at += usize::from(symbol.bits);
                place += usize::from(symbol.advance);
                if place > 63 {
                    // A run of 16 zeros may end on the last coefficient, and no further.
                    return if place >= END_OF_BLOCK as usize { Ok(()) } else { Err(Fault::PastBlock) };
                }
                coefficients[place][lane % LANES] = symbol.value(next);
                if place == 63 {
                    return Ok(());
                }
                if symbol.bits > 26 {
                    break;
                }
                next <<= symbol.bits;
            }
        }
    }

    /// Passes over the rest of a block, with the same faults as [`Self::ac`].
    #[inline(always)]
    pub fn skip_ac(&mut self, table: &Table) -> Result<(), Fault> {
        let mut place = 0;
        loop {
            let mut next = self.peek();
            // A step takes at most 27 bits, so there are enough for two.
            for _ in 0..2 {
                let step = u32::from(table.steps[LOOKUP + (next >> (64 - LOOKUP_BITS)) as usize]);
                let reached = place + (step >> ADVANCE_SHIFT);
                if reached >= 63 {
                    if reached.wrapping_sub(END_OF_BLOCK) < 63 {
                        self.at += step as usize & 31;
                        return Ok(());
                    }
                    // The code is long, or the block may end inside the step.
                    let symbol = table.symbol(self.peek())?;
                    self.at += usize::from(symbol.bits);
                    place += u32::from(symbol.advance);
                    match place {
                        ..63 => break,
                        63 | END_OF_BLOCK.. => return Ok(()),
                        _ => return Err(Fault::PastBlock),
                    }
                }
                self.at += step as usize & 31;
                (place, next) = (reached, next << (step & 31));
            }
        }
    }
}
