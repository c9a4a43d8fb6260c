//! TIFF's LZW (TIFF 6.0, section 13).
//!
//! Tissue gives strings of one or two bytes, so the cost of each code is all that counts. Here every code, a
//! literal too, is one copy from earlier in the same buffer, and no branch depends on which kind it is.

use slidegate_core::{Error, Result, memory};

const CLEAR: usize = 256;
const END: usize = 257;
const CODES: usize = 4096;
/// Some old writers go on for a while with a full table. libtiff allows this many codes from one `CLEAR` to the next.
const LONGEST_RUN: usize = CODES + 1024 - END;
/// A string this short is copied as a whole word, and its surplus is overwritten by the next.
const SHORT: usize = 16;

#[derive(Default)]
pub(crate) struct Lzw {
    /// Each byte value once, then the output, then room for the string that runs past its end.
    bytes: Vec<u8>,
    /// For each code, where its string was first written, and its length.
    strings: Vec<[u32; 2]>,
}

/// The `width` bits from bit `at`, highest first.
fn code_at(bytes: &[u8], at: usize, width: u32) -> Option<usize> {
    let word = match *bytes.get(at / 8..)? {
        [a, b, c, d, ..] => [a, b, c, d],
        [a, b, c] => [a, b, c, 0],
        [a, b] if at % 8 + width as usize <= 16 => [a, b, 0, 0],
        _ => return None,
    };
    Some((u32::from_be_bytes(word) << (at % 8) >> (32 - width)) as usize)
}

fn corrupt(cause: &str) -> Error {
    Error::malformed(format!("the lzw data is corrupt: {cause}"))
}

/// A place in a stream.
struct Codes<'a> {
    stream: &'a [u8],
    bit: usize,
    /// The code that the next string gets, which counts on once the table is full.
    next: usize,
    has_ended: bool,
}

impl Codes<'_> {
    /// The next code that stands for a string, and the place in the table for the string that it starts. Once the
    /// table is full, that is a spare place that no code names.
    #[inline(always)]
    fn string(&mut self) -> Result<Option<[usize; 2]>> {
        loop {
            let width = self.next.min(CODES - 1).ilog2() + 1;
            let Some(code) = code_at(self.stream, self.bit, width) else { return Ok(None) };
            self.bit += width as usize;
            match code {
                CLEAR => self.next = END + 1,
                END => {
                    (self.has_ended, self.stream) = (true, &[]);
                    return Ok(None);
                }
                _ if code >= self.next => return Err(corrupt("it holds a code that its table lacks")),
                _ if self.next > END + LONGEST_RUN => return Err(corrupt("its table overflows")),
                _ => {
                    self.next += 1;
                    return Ok(Some([code, CODES.min(self.next - 1)]));
                }
            }
        }
    }
}

impl Lzw {
    /// Writes the start of the stream's bytes to `out`. Gives the number of them all, and whether an end code follows
    /// them. Past the `needed` bytes, what is no code is taken for padding.
    pub fn decode(&mut self, stream: &[u8], out: &mut [u8], needed: usize) -> Result<(usize, bool)> {
        if matches!(stream, [0, second, ..] if second & 1 == 1) {
            return Err(Error::unsupported("LZW in the bit order of TIFF 5"));
        }
        if code_at(stream, 0, 9).is_some_and(|code| code != CLEAR) {
            return Err(corrupt("it does not start by clearing its table"));
        }
        let end = CLEAR + out.len();
        if self.bytes.len() < end + CODES {
            self.bytes = memory::zeroed(end + CODES)?;
            self.bytes.iter_mut().zip(0..=255).for_each(|(byte, value)| *byte = value);
            self.strings = (0..=CODES as u32).map(|code| [code, 1]).collect();
        }
        let (bytes, strings) = (&mut self.bytes[..], &mut self.strings[..=CODES]);
        let (mut codes, mut to) = (Codes { stream, bit: 0, next: END + 1, has_ended: false }, CLEAR);
        while to < end {
            let Some([code, new]) = codes.string()? else { break };
            let [from, len] = strings[code].map(|number| number as usize);
            if len <= SHORT {
                bytes.copy_within(from..from + SHORT, to);
            } else {
                bytes.copy_within(from..from + len, to);
            }
            // The newest string ends in the first byte of this one, which was not there to be copied.
            if from + len > to {
                bytes[to + len - 1] = bytes[to];
            }
            strings[new] = [to as u32, len as u32 + 1];
            to += len;
        }
        let (written, mut len) = (to.min(end) - CLEAR, to - CLEAR);
        out[..written].copy_from_slice(&bytes[CLEAR..][..written]);
        loop {
            match codes.string() {
                Ok(Some([code, new])) => {
                    len += strings[code][1] as usize;
                    strings[new][1] = strings[code][1] + 1;
                }
                Err(error) if len < needed => return Err(error),
                _ => return Ok((len, codes.has_ended)),
            }
        }
    }

    /// The size of its buffer.
    pub fn held(&self) -> usize {
        self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use weezl::BitOrder::Msb;

    use super::*;

    /// Bytes from `values` values, in runs of up to `longest`.
    fn seeded(len: usize, values: u32, longest: u32) -> Vec<u8> {
        let numbers = std::iter::successors(Some(values), |n| {
            Some(n.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
        });
        let runs = numbers
            .flat_map(|n| std::iter::repeat_n(((n >> 22) % values) as u8, 1 + ((n >> 8) % longest) as usize));
        runs.take(len).collect()
    }

    #[test]
    fn it_undoes_another_librarys_encoder_whole_or_in_part() {
        let mut lzw = Lzw::default();
        for (len, values, longest) in
            [(1, 9, 1), (900, 256, 1), (90_000, 256, 1), (90_000, 3, 2), (90_000, 9, 70), (9_000_000, 1, 1)]
        {
            let right = seeded(len, values, longest);
            let stream = weezl::encode::Encoder::with_tiff_size_switch(Msb, 8).encode(&right).unwrap();
            for wanted in [len, len / 3, len + 5] {
                let mut out = vec![0; wanted];
                assert_eq!(lzw.decode(&stream, &mut out, len).unwrap(), (len, true));
                let written = wanted.min(len);
                assert!(out[..written] == right[..written], "{wanted} of {len} bytes of {values} values");
            }
        }
    }

    #[test]
    fn damage_gives_what_another_library_gives_or_an_error_as_there() {
        let good =
            weezl::encode::Encoder::with_tiff_size_switch(Msb, 8).encode(&seeded(20_000, 20, 2)).unwrap();
        let (mut lzw, mut refused) = (Lzw::default(), 0);
        for at in (2..good.len()).step_by(17) {
            let (mut stream, mut out) = (good.clone(), vec![0; 100_000]);
            stream[at] ^= 1 << (at % 8);
            stream.truncate(if at % 2 == 0 { good.len() } else { at + 9 });
            let mut right = Vec::new();
            let status = weezl::decode::Decoder::with_tiff_size_switch(Msb, 8)
                .into_vec(&mut right)
                .decode(&stream)
                .status;
            match lzw.decode(&stream, &mut out, usize::MAX) {
                Ok((written, _)) => assert!(status.is_ok() && out[..written] == right, "byte {at}"),
                Err(_) => refused += status.map_or(1, |_| panic!("byte {at} was refused")),
            }
        }
        assert!(refused > 10, "{refused}");
    }
}
