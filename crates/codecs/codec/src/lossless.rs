//! The byte-oriented codecs: none, LZW, Deflate, PackBits and DICOM's RLE.
//!
//! Each stops once `out` is full, so rows below the wanted window are never decoded.

use std::fmt::Display;

use flate2::{Decompress, FlushDecompress};
use slidegate_core::{Codec, Compression, Encoding, Error, Result};

use crate::lzw::Lzw;

/// Decoder state that is kept from tile to tile.
#[derive(Default)]
pub(crate) struct Decoders {
    pub lzw: Lzw,
    deflate: Option<Decompress>,
}

fn corrupt(codec: Codec, cause: impl Display) -> Error {
    Error::malformed(format!("the {codec} data is corrupt: {cause}"))
}

impl Decoders {
    /// Fills `out` with whole rows of `row` bytes, whose pixels have `samples` samples.
    pub(crate) fn decode(
        &mut self,
        encoding: &Encoding,
        bytes: &[u8],
        (row, samples): (usize, usize),
        out: &mut [u8],
    ) -> Result<()> {
        let written = match encoding.compression {
            Compression::Lzw => self.lzw.decode(bytes, out)?,
            Compression::Deflate => self.deflate(bytes, out)?,
            Compression::PackBits => pack_bits(bytes, out.iter_mut()),
            Compression::DicomRle => dicom_rle(bytes, samples, out)?,
            _ => {
                let len = bytes.len().min(out.len());
                out[..len].copy_from_slice(&bytes[..len]);
                len
            }
        };
        if written < out.len() {
            return Err(Error::malformed(format!("the data is truncated: it ends in row {}", written / row)));
        }
        if encoding.predictor {
            out.chunks_mut(row).for_each(|row| match samples {
                1 => sum_along::<1>(row),
                2 => sum_along::<2>(row),
                3 => sum_along::<3>(row),
                _ => sum_along::<4>(row),
            });
        }
        Ok(())
    }

    fn deflate(&mut self, bytes: &[u8], out: &mut [u8]) -> Result<usize> {
        let decoder = self.deflate.get_or_insert_with(|| Decompress::new(true));
        decoder.reset(true);
        decoder
            .decompress(bytes, out, FlushDecompress::None)
            .map_err(|cause| corrupt(Codec::Deflate, cause))?;
        Ok(decoder.total_out() as usize)
    }
}

/// Undoes TIFF's horizontal differencing.
fn sum_along<const SAMPLES: usize>(row: &mut [u8]) {
    let mut left = [0u8; SAMPLES];
    for pixel in row.as_chunks_mut::<SAMPLES>().0 {
        left = std::array::from_fn(|index| left[index].wrapping_add(pixel[index]));
        *pixel = left;
    }
}

fn pack_bits<'a>(mut bytes: &[u8], mut out: impl ExactSizeIterator<Item = &'a mut u8>) -> usize {
    let room = out.len();
    while let (1.., Some(&code)) = (out.len(), bytes.split_off_first()) {
        let (stored, repeats) = match code {
            0..128 => (usize::from(code) + 1, 1),
            128 => continue,
            _ => (1, 257 - usize::from(code)),
        };
        let Some(run) = bytes.split_off(..stored) else { break };
        std::iter::repeat_n(run, repeats).flatten().zip(&mut out).for_each(|(&value, byte)| *byte = value);
    }
    room - out.len()
}

/// DICOM PS3.5, annex G: sixteen little-endian words, a count and the segments' offsets.
fn dicom_rle(bytes: &[u8], samples: usize, out: &mut [u8]) -> Result<usize> {
    let bad_header = || corrupt(Codec::RunLength, format!("its header does not give {samples} segments"));
    let (words, _) = bytes.get(..64).ok_or_else(bad_header)?.as_chunks::<4>();
    let word = |index: usize| u32::from_le_bytes(words[index]) as usize;
    if word(0) != samples {
        return Err(bad_header());
    }
    (0..samples).try_fold(out.len(), |least, sample| {
        let end = if sample + 1 < samples { word(sample + 2) } else { bytes.len() };
        let segment = bytes.get(word(sample + 1)..end).ok_or_else(bad_header)?;
        Ok(least.min(samples * pack_bits(segment, out[sample..].iter_mut().step_by(samples))))
    })
}
