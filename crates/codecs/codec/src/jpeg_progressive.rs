//! Passes over the AC coefficients of a progressive scan (ITU-T T.81, annex G), to find where the scan ends.

use std::ops::RangeInclusive;

use crate::jpeg_huffman::{Bits, Fault, Table};

/// Reads one block's part of a scan of the coefficients in `band`. `nonzero` has a bit for each coefficient that an
/// earlier scan has set, and `empty_blocks` counts the blocks to come that set no more.
pub(crate) fn skip_band(
    bits: &mut Bits<'_>,
    table: &Table,
    band: RangeInclusive<u32>,
    refines: bool,
    nonzero: &mut u64,
    empty_blocks: &mut u32,
) -> Result<(), Fault> {
    let (mut place, last) = band.into_inner();
    // A refining scan has one bit for each such coefficient that it passes, and its runs count only the others.
    let refined = if refines { *nonzero } else { 0 };
    while *empty_blocks == 0 && place <= last {
        let name = bits.name(table)?;
        let (mut run, size) = (u32::from(name >> 4), u32::from(name & 15));
        if size == 0 && run < 15 {
            *empty_blocks = (1 << run) + bits.take(run);
            break;
        }
        if refines && size > 1 {
            return Err(Fault::UnknownCode);
        }
        bits.take(size);
        while place <= last {
            match (refined >> place & 1, run) {
                (1, _) => bits.at += 1,
                (_, 0) => break,
                _ => run -= 1,
            }
            place += 1;
        }
        if place > last {
            return Err(Fault::PastBlock);
        }
        *nonzero |= u64::from(size > 0) << place;
        place += 1;
    }
    if *empty_blocks > 0 {
        *empty_blocks -= 1;
        bits.at += (place..=last).filter(|place| refined >> place & 1 == 1).count();
    }
    Ok(())
}
