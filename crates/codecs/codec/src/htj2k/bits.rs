//! The three bit streams of an HT block's cleanup segment (T.814, clause 7.1).

/// A stream with its stuffing bits taken out. Bits come from the low end of each byte.
#[derive(Default)]
pub(super) struct Bits(Vec<u8>);

impl Bits {
    /// MagSgn, which runs forwards, and is followed by ones for ever. A byte that follows 0xFF has only seven bits.
    pub fn load_magnitudes(&mut self, bytes: &[u8]) {
        self.0.clear();
        let (mut held, mut count, mut short, mut rest) = (0u64, 0, false, bytes);
        while !rest.is_empty() {
            // Four bytes at once, unless one of them is or follows 0xFF.
            let word = rest.first_chunk().map(|&word| u32::from_le_bytes(word));
            let (bits, len, taken) = match word {
                Some(word) if !short && (!word).wrapping_sub(0x0101_0101) & word & 0x8080_8080 == 0 => {
                    (word, 32, 4)
                }
                _ => (u32::from(rest[0] & 0xFF >> u32::from(short)), 8 - u32::from(short), 1),
            };
            held |= u64::from(bits) << count;
            (count, short, rest) = (count + len, rest[0] == 0xFF, &rest[taken..]);
            if count >= 32 {
                self.0.extend((held as u32).to_le_bytes());
                (held, count) = (held >> 32, count - 32);
            }
        }
        self.0.extend([held | u64::MAX << count, u64::MAX].map(u64::to_le_bytes).as_flattened());
    }

    /// VLC, which runs backwards from the half of `last` that the suffix's length leaves free, and is followed by
    /// zeros for ever.
    pub fn load_codes(&mut self, bytes: &[u8], last: u8) {
        self.0.clear();
        let mut count = if last & 0x70 == 0x70 { 3 } else { 4 };
        let (mut held, mut before) = (u64::from(last >> 4) & ((1 << count) - 1), last | 15);
        for &byte in bytes.iter().rev() {
            let short = u32::from(before > 0x8F && byte & 0x7F == 0x7F);
            held |= u64::from(byte & 0xFF >> short) << count;
            (count, before) = (count + 8 - short, byte);
            if count >= 32 {
                self.0.extend((held as u32).to_le_bytes());
                (held, count) = (held >> 32, count - 32);
            }
        }
        self.0.extend([held, 0].map(u64::to_le_bytes).as_flattened());
    }

    /// The 32 bits from the one numbered `at`.
    #[inline(always)]
    pub fn peek(&self, at: usize) -> u32 {
        let rest = &self.0[(at / 8).min(self.0.len() - 8)..];
        rest.first_chunk().map_or(0, |word| (u64::from_le_bytes(*word) >> (at % 8)) as u32)
    }
}

/// The adaptive run-length decoder, MEL.
pub(super) struct Runs<'a> {
    /// The rest of the segment.
    bytes: &'a [u8],
    byte: u8,
    count: u32,
    state: usize,
    /// Twice the zeros that are due, plus one if a one follows them.
    due: u32,
}

impl<'a> Runs<'a> {
    pub fn new(suffix: &'a [u8]) -> Self {
        Self { bytes: suffix, byte: 0, count: 0, state: 0, due: 0 }
    }

    fn bit(&mut self) -> u32 {
        if self.count == 0 {
            self.count = if self.byte == 0xFF { 7 } else { 8 };
            // The segment's last 12 bits hold a length, and count as ones.
            self.byte = match self.bytes {
                [byte, _] => byte | 15,
                [byte, _, ..] => *byte,
                _ => 0xFF,
            };
            self.bytes.split_off_first();
        }
        self.count -= 1;
        u32::from(self.byte >> self.count & 1)
    }

    fn next_run(&mut self) {
        const EXPONENTS: [u32; 13] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5];
        let exponent = EXPONENTS[self.state];
        (self.due, self.state) = match self.bit() {
            1 => (2 << exponent, (self.state + 1).min(12)),
            _ => ((0..exponent).fold(0, |run, _| 2 * run + self.bit()) * 2 + 1, self.state.saturating_sub(1)),
        };
    }

    #[inline(always)]
    pub fn symbol(&mut self) -> bool {
        if self.due == 0 {
            self.next_run();
        }
        let one = self.due == 1;
        self.due = self.due.saturating_sub(2);
        one
    }
}
