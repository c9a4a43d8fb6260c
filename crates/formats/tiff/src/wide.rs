//! The directories of an NDPI past 4 GB. They have classic entries, a link of 64 bits, and then the high half of each
//! entry's value or offset. Each is rewritten as BigTIFF has it, so that nothing else needs to know.

use slidegate_core::{Result, Source};
use tiff::tags::Type;

const ENTRY_BYTES: usize = 12;
const HIGH_HALF_BYTES: usize = 4;
/// All that is stored for one entry.
pub(crate) const STORED_ENTRY_BYTES: usize = ENTRY_BYTES + HIGH_HALF_BYTES;

/// The bytes in one value of a type.
pub(crate) fn width_of(kind: Type) -> usize {
    match kind {
        Type::BYTE | Type::SBYTE | Type::ASCII | Type::UNDEFINED => 1,
        Type::SHORT | Type::SSHORT => 2,
        Type::LONG | Type::SLONG | Type::FLOAT | Type::IFD => 4,
        _ => 8,
    }
}

/// The entries and the link of a directory, from all that is stored after its count.
pub(crate) fn as_big_tiff(stored: &[u8], source: &Source) -> Result<Vec<u8>> {
    let (entries, rest) = stored.split_at(stored.len() / STORED_ENTRY_BYTES * ENTRY_BYTES);
    let (link, high_halves) = rest.split_at(size_of::<u64>());
    let mut rewritten = Vec::new();
    for (entry, high) in entries.as_chunks::<ENTRY_BYTES>().0.iter().zip(high_halves.as_chunks().0) {
        let [name, count, low] = [0, 1, 2].map(|word| u32::from_le_bytes(entry.as_chunks().0[word]));
        let Some(mut kind) = Type::from_u16((name >> 16) as u16) else { continue };
        let whole = u64::from(u32::from_le_bytes(*high)) << 32 | u64::from(low);
        let mut value = whole.to_le_bytes();
        match count as usize * width_of(kind) {
            4 if kind == Type::LONG => kind = Type::LONG8,
            // BigTIFF keeps a value of this length in the entry, where a classic file has its offset.
            len @ 5..=8 => source.read_at(whole, &mut value[..len])?,
            _ => {}
        }
        rewritten.extend((name as u16).to_le_bytes());
        rewritten.extend(kind.to_u16().to_le_bytes());
        rewritten.extend(u64::from(count).to_le_bytes());
        rewritten.extend(value);
    }
    rewritten.extend(link);
    Ok(rewritten)
}
