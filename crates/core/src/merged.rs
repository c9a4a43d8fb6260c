//! Reads tiles that lie one after another in a file with one system call.

use crate::{Result, TiledImage};

/// Writers pad tiles to a boundary, or frame them. A gap up to this size is read and thrown away.
const WIDEST_GAP: usize = 64;

impl TiledImage {
    /// The bytes between the first streams of two tiles, if `next` closely follows `tile` in one file.
    pub fn gap(&self, tile: u64, next: u64) -> Option<usize> {
        let (first, second) = (self.extent(tile, 0)?, self.extent(next, 0)?);
        let gap = second.offset.checked_sub(first.offset)?.checked_sub(first.len.into())?;
        (first.source == second.source && gap <= WIDEST_GAP as u64).then_some(gap as usize)
    }

    /// Whether one call filled the front of each buffer with its tile's stored bytes.
    fn read_at_once(&self, tiles: &[u64], buffers: &mut [&mut [u8]]) -> Option<bool> {
        let first = self.extent(*tiles.first()?, 0).filter(|_| tiles.len() > 1)?;
        let (mut sinks, mut parts) =
            (vec![[0; WIDEST_GAP]; tiles.len()], Vec::with_capacity(2 * tiles.len()));
        for (index, (buffer, sink)) in buffers.iter_mut().zip(&mut sinks).enumerate() {
            let gap = if index == 0 { 0 } else { self.gap(tiles[index - 1], tiles[index])? };
            parts.push(&mut sink[..gap]);
            parts.push(buffer.get_mut(..self.stored_len(tiles[index], 0).ok()?)?);
        }
        Some(self.sources[first.source as usize].read_scattered(first.offset, &mut parts).is_ok())
    }

    /// As [`Self::read_into`] for the first stream of each tile, but in one call if each has a [`Self::gap`] to
    /// the next. Otherwise, or if that fails, they are read singly, so a bad tile still fails alone.
    pub fn read_each(&self, tiles: &[u64], buffers: &mut [&mut [u8]]) -> Vec<Result<usize>> {
        let done = self.read_at_once(tiles, buffers) == Some(true);
        let finish = |(&tile, buffer): (&u64, &mut &mut [u8])| match self.stored_len(tile, 0)? {
            len if done => self.unframe.map_or(Ok(len), |unframe| unframe(&mut buffer[..len])),
            _ => self.read_into(tile, 0, buffer),
        };
        tiles.iter().zip(buffers).map(finish).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::{ColourTag, Compression, Encoding, Extent, Size, Source, TileIndex};

    use super::*;

    #[test]
    fn neighbours_take_one_call_and_a_bad_one_fails_alone() {
        // Any file will do.
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/merged.rs");
        let bytes = std::fs::read(path).unwrap();
        let last = bytes.len() - 10;
        let places = [(0, 10), (10, 20), (94, 5), (164, 5), (last, 5), (last + 5, 20)];
        let extents =
            places.map(|(offset, len)| Extent { offset: offset as u64, len: len as u32, source: 0 });
        let image = TiledImage {
            size: Size::new(6, 1),
            tile: Size::new(1, 1),
            grid: Size::new(6, 1),
            encoding: Encoding::new(Compression::Jpeg, ColourTag::Rgb),
            sources: vec![Arc::new(Source::from_bytes(bytes.clone()))],
            index: TileIndex::Dense(extents.to_vec()),
            unframe: None,
            id: (0, 0),
            rebuild_from: None,
        };
        for (tiles, merged) in [(&[0, 1, 2][..], true), (&[2, 3], false), (&[1, 0], false), (&[4, 5], false)]
        {
            let mut rooms = vec![[0; 32]; tiles.len()];
            let mut buffers: Vec<_> = rooms.iter_mut().map(|room| &mut room[..]).collect();
            assert_eq!(image.read_at_once(tiles, &mut buffers) == Some(true), merged, "{tiles:?}");
            for ((&tile, len), room) in tiles.iter().zip(image.read_each(tiles, &mut buffers)).zip(rooms) {
                let (offset, right) = places[tile as usize];
                assert_eq!(
                    len.ok().map(|len| &room[..len]),
                    bytes.get(offset..offset + right),
                    "tile {tile}"
                );
            }
        }
    }
}
