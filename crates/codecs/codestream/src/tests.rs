//! Hand-made streams. The decoder's tests compare real encoders' streams with OpenJPEG.

use super::*;

/// A grey 8 x 4 image of two 4 x 4 blocks with 9 planes, no wavelet and `layers` layers.
fn stream(layers: u8, extra: &[u8], packets: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0xFF, 0x4F, 0xFF, 0x51, 0, 41, 0, 0];
    bytes.extend([8u32, 4, 0, 0, 8, 4, 0, 0].iter().flat_map(|value| value.to_be_bytes()));
    bytes.extend([0, 1, 7, 1, 1]);
    bytes.extend([0xFF, 0x52, 0, 12, 0, 0, 0, layers, 0, 0, 0, 0, 0, 1]);
    bytes.extend([0xFF, 0x5C, 0, 4, 0x40, 8 << 3]);
    bytes.extend(extra);
    bytes.extend([0xFF, 0x90, 0, 10, 0, 0, 0, 0, 0, 14 + packets.len() as u8, 0, 1, 0xFF, 0x93]);
    [&bytes, packets, &[0xFF, 0xD9]].concat()
}

/// Layer 0 gives the left block, which lacks 2 planes, a pass of 2 bytes. Layer 1 gives it 2 passes of 1 byte,
/// and the right block, which lacks 3 planes, a pass of 3 bytes.
const PACKETS: [u8; 11] =
    [0b1110_0110, 0b0010_0000, 10, 11, 0b1110_0000, 0b1101_0001, 0b1000_0000, 12, 20, 21, 22];

#[test]
fn layers_are_joined_for_each_block() {
    let bytes = stream(2, &[], &PACKETS);
    let mut parser = Parser::default();
    let picture = parser.parse(&bytes).unwrap();
    let found = picture.blocks.iter().map(|block| {
        let data: Vec<_> =
            picture.pieces(block).flat_map(|piece| bytes[piece.bytes.clone()].to_vec()).collect();
        (block.area.x.start, block.plane, block.passes, block.len, data)
    });
    assert_eq!(found.collect::<Vec<_>>(), [(0, 6, 3, 3, vec![10, 11, 12]), (4, 5, 1, 3, vec![20, 21, 22])]);
}

#[test]
fn equal_headers_share_a_shape_whatever_their_comments() {
    let mut parser = Parser::default();
    let mut shape = |bytes: Vec<u8>| parser.parse(&bytes).unwrap().tiles[0].shape.clone();
    let first = shape(stream(2, &[], &PACKETS));
    assert!(Arc::ptr_eq(&first, &shape(stream(2, &[0xFF, 0x64, 0, 3, 1], &[0, 0]))));
    assert_eq!(shape(stream(2, &[0xFF, 0x5D, 0, 5, 0, 0x40, 9 << 3], &[0, 0])).bands[0].planes, 10);
}

#[test]
fn errors_name_their_cause() {
    use ErrorKind::{CodecUnsupported, Malformed};
    let changed = |changes: &[(usize, u8)]| {
        let mut bytes = stream(2, &[], &PACKETS);
        changes.iter().for_each(|&(at, value)| bytes[at] = value);
        bytes
    };
    let cases = [
        (stream(1, &[0xFF, 0x5E, 0, 5, 0, 0, 1], &[0]), CodecUnsupported, "RGN"),
        (stream(1, &[0xFF, 0x5F, 0, 2], &[0]), CodecUnsupported, "POC"),
        (stream(1, &[0xFF, 0x60, 0, 2], &[0]), CodecUnsupported, "PPM"),
        (stream(2, &[], &PACKETS[..4]), CodecUnsupported, "last packets"),
        (changed(&[(6, 0x80)]), CodecUnsupported, "Part 2"),
        (changed(&[(42, 15)]), CodecUnsupported, "8 bits"),
        (changed(&[(57, 0xC0)]), CodecUnsupported, "mix of HT and MQ"),
        (changed(&[(57, 0x40)]), CodecUnsupported, "spread over layers"),
        (changed(&[(57, 0x40), (80, 0)]), CodecUnsupported, "placeholder"),
        (changed(&[(64, 31 << 3)]), CodecUnsupported, "32 bits"),
        (changed(&[(10, 0x7F), (14, 0x7F), (26, 0x7F), (30, 0x7F)]), CodecUnsupported, "more code blocks"),
        (changed(&[(9, 0x7F), (13, 0x7F), (25, 0x7F), (29, 0x7F)]), CodecUnsupported, "last packets"),
        (stream(2, &[], &[0]), CodecUnsupported, "last packets"),
        (changed(&[(64, 1 << 3)]), Malformed, "lacks all"),
        (changed(&[(64, 2 << 3)]), Malformed, "more passes"),
        (changed(&[(49, 4)]), Malformed, "no end marker"),
        (changed(&[(75, 1)]), Malformed, "missing or out of order"),
        (stream(2, &[], &PACKETS[..10]), Malformed, "past the end"),
        (stream(2, &[], &PACKETS)[..85].to_vec(), Malformed, "truncated"),
    ];
    for (bytes, kind, cause) in cases {
        let error = Parser::default().parse(&bytes).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(cause), "{cause}: {error:?}");
    }
}

#[test]
fn any_changed_byte_gives_an_error_or_blocks_in_bounds_whatever_was_parsed_before() {
    let (good, mut used) = (stream(2, &[], &PACKETS), Parser::default());
    for (at, value) in (0..good.len()).flat_map(|at| (0..=255).map(move |value| (at, value))) {
        let mut bytes = good.clone();
        bytes[at] = value;
        let parsed = used.parse(&bytes);
        let blocks = |parsed: Result<&Picture>| parsed.map(|picture| picture.blocks.clone());
        assert_eq!(blocks(parsed.clone()), blocks(Parser::default().parse(&bytes)));
        let Ok(picture) = parsed else { continue };
        for block in &picture.blocks {
            assert!((1..=4096).contains(&block.area.samples()));
            assert!(picture.pieces(block).all(|piece| piece.bytes.end <= bytes.len()));
        }
    }
}
