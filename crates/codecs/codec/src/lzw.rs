//! TIFF's LZW (TIFF 6.0, section 13).
//!
//! Tissue gives strings of one or two bytes, so the cost of each code is all that counts. Here every code, a
//! literal too, is one copy from earlier in the same buffer, and no branch depends on which kind it is.

use slidegate_core::{Error, Result, memory};

const CLEAR: usize = 256;
const END: usize = 257;
const CODES: usize = 4096;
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

impl Lzw {
    /// Gives the number of bytes written, which is less than `out` holds if the stream ends first.
    pub fn decode(&mut self, stream: &[u8], out: &mut [u8]) -> Result<usize> {
        if matches!(stream, [0, second, ..] if second & 1 == 1) {
            return Err(Error::unsupported("LZW in the bit order of TIFF 5"));
        }
        let end = CLEAR + out.len();
        if self.bytes.len() < end + CODES {
            self.bytes = memory::zeroed(end + CODES)?;
            self.bytes.iter_mut().zip(0..=255).for_each(|(byte, value)| *byte = value);
            self.strings = (0..=CODES as u32).map(|code| [code, 1]).collect();
        }
        let (bytes, strings) = (&mut self.bytes[..], &mut self.strings[..=CODES]);
        let (mut bit, mut to, mut next) = (0, CLEAR, END + 1);
        while to < end {
            let width = next.min(CODES - 1).ilog2() + 1;
            let Some(code) = code_at(stream, bit, width).filter(|&code| code != END) else { break };
            bit += width as usize;
            if code == CLEAR {
                next = END + 1;
                continue;
            }
            if code >= next {
                return Err(Error::malformed(
                    "the lzw data is corrupt: it holds a code that its table lacks",
                ));
            }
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
            // Once the table is full, this goes to a spare place that no code names.
            strings[next] = [to as u32, len as u32 + 1];
            (to, next) = (to + len, CODES.min(next + 1));
        }
        let written = to.min(end) - CLEAR;
        out[..written].copy_from_slice(&bytes[CLEAR..][..written]);
        Ok(written)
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
                let written = lzw.decode(&stream, &mut out).unwrap();
                assert!(
                    out[..written] == right[..wanted.min(len)],
                    "{wanted} of {len} bytes of {values} values"
                );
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
            match lzw.decode(&stream, &mut out) {
                Ok(written) => assert!(status.is_ok() && out[..written] == right, "byte {at}"),
                Err(_) => refused += status.map_or(1, |_| panic!("byte {at} was refused")),
            }
        }
        assert!(refused > 10, "{refused}");
    }
}
