//! The codecs' targets. An input is a few bytes of choices, then a tile's stream.

use slidegate_codec::{JpegScan, TileHeader, decode_tile, load_stream, single_tile, with_tile};
use slidegate_codestream::{MAX_PLANES, Parser, Picture};
use slidegate_core::{Codec, ColourTag, Compression, Encoding, Rect, Size, Stats, TiledImage};

/// Larger streams are refused by their size, which keeps every input quick.
const LARGEST_TILE: Size = Size::new(512, 512);

/// The stream's header and its bytes as a GPU decoder gets them, and an image that it is the tile of.
fn load(choices: u8, bytes: &[u8], compression: Compression) -> Option<(TileHeader, Vec<u8>, TiledImage)> {
    let tags = [ColourTag::Rgb, ColourTag::YCbCr, ColourTag::Ict, ColourTag::Grey];
    let encoding = Encoding::new(compression, tags[usize::from(choices % 4)]);
    let image = TiledImage { tile: LARGEST_TILE, ..single_tile(bytes.to_vec(), Size::new(1, 1), encoding) };
    let mut buffer = vec![0; bytes.len()];
    let stream = load_stream(&image, 0, 0, &mut buffer).ok()?;
    let (loaded, size) = (buffer[stream.bytes.clone()].to_vec(), stream.size);
    Some((stream, loaded, TiledImage { size, tile: size, ..image }))
}

/// The CPU decoders are far slower than the parsers, so only some inputs go on to those that are libraries.
fn decode_some(choices: u8, bytes: &[u8], codec: Codec, image: &TiledImage) {
    if codec != Codec::Htj2k && !bytes.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte)).is_multiple_of(8)
    {
        return;
    }
    let part = |side: u32| (side - 1) * u32::from(choices / 4) / 63;
    let pixel = Rect { x: part(image.size.width), y: part(image.size.height), width: 1, height: 1 };
    let (mut found, to) = ([0; 3], Rect::whole(Size::new(1, 1)));
    let partial = with_tile(image, 0, pixel, [255; 3], &mut Stats::default(), |planes| {
        planes.write_rgb(pixel, &mut found, 1, to, [255; 3]);
    });
    if let (Ok(whole), Ok(())) = (decode_tile(image, 0), partial) {
        assert!(pixel.rows(image.size.width).all(|row| whole.pixels[row] == found));
    }
}

/// Reads the input's JPEG header, and its tables as the native decoder does.
pub fn jpeg(input: &[u8]) {
    let Some((&choices, bytes)) = input.split_first() else { return };
    let scan = JpegScan::parse(bytes).inspect(|scan| check_tables(scan, bytes));
    let Some((stream, loaded, image)) = load(choices, bytes, Compression::Jpeg) else { return };
    assert_eq!(JpegScan::parse(&loaded), scan);
    // The kernel writes planes of the shape that the other parser found.
    if let Ok(JpegScan { components, .. }) = scan {
        let [luma, chroma] = [&components[0], &components[if components.len() < 3 { 0 } else { 1 }]];
        assert_eq!(components.len(), stream.components);
        assert_eq!(
            (luma.across, luma.down),
            (chroma.across * stream.sampling.x, chroma.down * stream.sampling.y)
        );
    }
    assert_eq!(slidegate_codec::jpeg_size(&loaded), Ok(stream.size));
    decode_some(choices, bytes, stream.codec, &image);
}

/// What the native decoder relies on: tables that lie in the header, and codes that are prefix codes.
fn check_tables(scan: &JpegScan, bytes: &[u8]) {
    let header = &bytes[..scan.start];
    assert!((1..=10).contains(&scan.components.iter().map(|one| one.across * one.down).sum::<u32>()));
    for component in &scan.components {
        assert!(component.quantisers + 64 <= header.len());
        for code in &component.codes {
            let (counts, symbols) = header[code.clone()].split_at(16);
            let share = |(len, &count): (u32, &u8)| u32::from(count) << (16 - len);
            assert!((1..).zip(counts).map(share).sum::<u32>() <= 1 << 16);
            assert_eq!(counts.iter().map(|&count| usize::from(count)).sum::<usize>(), symbols.len());
        }
    }
}

/// Reads the input's JPEG 2000 boxes, headers and packets.
pub fn jpeg2000(input: &[u8]) {
    let Some((&choices, bytes)) = input.split_first() else { return };
    // The packet parser must also stand by itself. A second stream meets what it kept from the first.
    let mut parser = Parser::default();
    let first = parser.parse(bytes).map(|picture| check_blocks(picture, bytes.len()));
    let Some((stream, loaded, image)) = load(choices, bytes, Compression::Jpeg2000) else { return };
    let second = parser.parse(&loaded).map(|picture| check_blocks(picture, loaded.len()));
    if let (Ok(first), Ok(second)) = (first, second) {
        assert_eq!(first, second);
    }
    let (again, ..) = load(choices, &loaded, Compression::Jpeg2000).expect("a loaded stream loads");
    assert_eq!(again, TileHeader { bytes: 0..loaded.len(), ..stream });
    decode_some(choices, bytes, stream.codec, &image);
}

/// What a block decoder relies on, since it checks nothing. Gives the number of blocks.
fn check_blocks(picture: &Picture, len: usize) -> usize {
    for tile in &picture.tiles {
        for block in &picture.blocks[tile.blocks.clone()] {
            let band = &tile.shape.bands[usize::from(block.band)];
            assert!(block.area.meet(band.area) == block.area && (1..=4096).contains(&block.area.samples()));
            assert!(block.plane < MAX_PLANES && (1..=3 * block.plane + 3).contains(&block.passes));
            assert!(picture.pieces(block).all(|piece| piece.bytes.end <= len));
            assert_eq!(
                picture.pieces(block).map(|piece| piece.bytes.len()).sum::<usize>(),
                block.len as usize
            );
        }
    }
    picture.blocks.len()
}

/// The codecs of [`picture`], in the order in which an input's first byte names them.
pub const PICTURE_CODECS: [Compression; 5] =
    [Compression::Zstd, Compression::WebP, Compression::Png, Compression::JpegLs, Compression::JpegXl];

/// Decodes the input as an RGB tile. Its first three bytes are the codec, the width and the height.
pub fn picture(input: &[u8]) {
    let Some((&[codec, width, height], bytes)) = input.split_first_chunk() else { return };
    let size = Size::new(width.max(1).into(), height.max(1).into());
    let encoding = Encoding::new(PICTURE_CODECS[usize::from(codec) % PICTURE_CODECS.len()], ColourTag::Rgb);
    let decoded = decode_tile(&single_tile(bytes.to_vec(), size, encoding), 0);
    assert!(decoded.map_or_else(|error| error.is_bad_data(), |picture| picture.size == size));
}
