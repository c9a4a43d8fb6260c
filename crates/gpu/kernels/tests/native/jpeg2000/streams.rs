//! Seeded streams, and rewritten ones for the options that no encoder here writes.

use std::ops::Range;

use rand::Rng;
use rand::seq::IndexedRandom;
use slidegate_codestream::Parser;
use slidegate_core::Size;
use slidegate_fixtures::Wavelet;

pub const COD: u8 = 0x52;
pub const QCD: u8 = 0x5C;
const SIZ: u8 = 0x51;
const SOT: u8 = 0x90;

/// Waves round mid-grey, with noise in some places and none in others. No sample strays more than `swing`.
pub fn samples(options: &Wavelet, count: usize, swing: i32, random: &mut impl Rng) -> Vec<Vec<i32>> {
    let component = |index| {
        let [across, down] = options.steps(index);
        let (width, height) = (options.size.width.div_ceil(across), options.size.height.div_ceil(down));
        let (noise, slopes) = (*[1, 6, 40, 160].choose(random).unwrap(), random.random::<[f32; 3]>());
        let sample = |at: u32| {
            let (x, y) = ((at % width) as f32, (at / width) as f32);
            let wave = (slopes[0] * x / 4.0 + 6.0 * slopes[2]).sin() * (slopes[1] * y / 4.0).cos();
            let noise =
                if wave > -0.2 || at.is_multiple_of(97) { random.random_range(-noise..=noise) } else { 0 };
            128 + ((wave * 0.7 * swing as f32) as i32 + noise).clamp(-swing, swing - 1)
        };
        (0..width * height).map(sample).collect()
    };
    (0..count).map(component).collect()
}

pub fn block_size(widest: u32, random: &mut impl Rng) -> [u32; 2] {
    let width = random.random_range(2..=widest.ilog2());
    *[[64, 64], [32, 32], [1 << width, 1 << random.random_range(2..=12 - width)]].choose(random).unwrap()
}

/// Any mix of the options that OpenJPEG writes.
pub fn any_options(size: Size, chroma: [u32; 2], random: &mut impl Rng) -> Wavelet {
    let part = |side: u32, random: &mut dyn rand::RngCore| random.random_range(side / 4 + 1..=side);
    let tile =
        random.random_ratio(1, 3).then(|| Size::new(part(size.width, random), part(size.height, random)));
    // OpenJPEG's encoder overruns its buffer on a tile whose component has one sample or none.
    let last = |side: u32, tile: u32, step: u32| ((side - 1) % tile + 1) / step;
    let tile = tile.filter(|tile| {
        let (across, down) =
            (last(size.width, tile.width, chroma[0]), last(size.height, tile.height, chroma[1]));
        across.min(down) > 0 && across.max(down) > 1
    });
    let shortest = tile.map_or(size.width.min(size.height), |tile| tile.width.min(tile.height));
    let ratios: [&[f32]; 5] =
        [&[0.0], &[5.0], &[12.0, 3.0], &[40.0, 20.0, 9.0, 4.0, 0.0], &[random.random_range(1.5..9.0)]];
    let options = Wavelet {
        size,
        chroma,
        transform: chroma == [1, 1] && random.random(),
        reversible: random.random(),
        levels: random.random_range(0..=8).min(shortest.ilog2()),
        block: block_size(1024, random),
        block_style: *[0, 1 << random.random_range(0..6), random.random_range(0..64)].choose(random).unwrap(),
        ratios: ratios.choose(random).unwrap().to_vec(),
        progression: random.random_range(0..5),
        precinct: random.random::<bool>().then(|| [0; 2].map(|_| 8 << random.random_range(0..4))),
        packet_markers: random.random(),
        packet_lengths: random.random(),
        tile,
        tile_parts: None,
    };
    // Other divisions can make more tile-parts than a stream can number. In the first two orders, OpenJPEG
    // then also writes packets for the empty resolutions of a small tile.
    let division = [b'L', b'R', b'R', 0, b'C'][options.progression];
    Wavelet {
        tile_parts: (division != 0 && (options.progression > 1 || tile.is_none()) && random.random())
            .then_some(division),
        ..options
    }
}

/// Where the body of a main header's marker segment is.
pub fn find(stream: &[u8], marker: u8) -> Range<usize> {
    let mut at = 2;
    loop {
        let end = at + 2 + usize::from(u16::from_be_bytes([stream[at + 2], stream[at + 3]]));
        if stream[at + 1] == marker {
            return at + 4..end;
        }
        at = end;
    }
}

fn segment(marker: u8, body: &[u8]) -> Vec<u8> {
    [&[0xFF, marker], &(body.len() as u16 + 2).to_be_bytes(), body].concat()
}

/// Where the packets of a stream of one bare tile-part are.
pub fn packets(stream: &[u8]) -> Range<usize> {
    find(stream, SOT).end + 2..stream.len() - 2
}

fn with_tile_part(main: &[u8], header: &[u8], packets: &[u8]) -> Vec<u8> {
    let len = (14 + header.len() + packets.len()) as u32;
    let start = segment(SOT, &[&[0, 0], &len.to_be_bytes()[..], &[0, 1]].concat());
    [main, &start, header, &[0xFF, 0x93], packets, &[0xFF, 0xD9]].concat()
}

/// Joins three grey streams in CPRL order, each with its own coding. The second's is in the main header, and
/// the third's in the tile-part's. Those two are subsampled by `chroma`.
pub fn joined(greys: &[Vec<u8>; 3], [across, down]: [u8; 2]) -> Vec<u8> {
    let body = |index: usize, marker| &greys[index][find(&greys[index], marker)];
    let own = |index: usize| {
        let coding = [&[index as u8, body(index, COD)[0]], &body(index, COD)[5..]].concat();
        [segment(0x53, &coding), segment(0x5D, &[&[index as u8], body(index, QCD)].concat())].concat()
    };
    let grid = segment(SIZ, &[&body(0, SIZ)[..34], &[0, 3, 7, 1, 1], &[7, across, down].repeat(2)].concat());
    let main = [vec![0xFF, 0x4F], grid, segment(COD, body(0, COD)), segment(QCD, body(0, QCD)), own(1)];
    let all: Vec<_> = greys.iter().flat_map(|grey| &grey[packets(grey)]).copied().collect();
    with_tile_part(&main.concat(), &own(2), &all)
}

/// An MQ stream, unless OpenJPEG refuses the mix, as it does when markers outgrow a small tile's buffer.
pub fn part_1(options: &Wavelet, count: usize, random: &mut impl Rng) -> Option<Vec<u8>> {
    let components = samples(options, count, 128, random);
    if options.reversible || options.tile.is_none() && options.chroma == [1, 1] {
        return options.part_1(&components).ok();
    }
    // Its 9/7 encoder aborts on a line of one sample, so such a stream is a 5/3 one under other headers.
    let mut stream = Wavelet { reversible: true, ..options.clone() }.part_1(&components).ok()?;
    let (wavelet, body) = (find(&stream, COD).start + 9, find(&stream, QCD));
    stream[wavelet] = 0;
    let mut steps = vec![stream[body.start] | 2];
    steps.extend(stream[body.start + 1..body.end].iter().flat_map(|&exponent| [exponent, random.random()]));
    Some([&stream[..body.start - 4], &segment(QCD, &steps), &stream[body.end..]].concat())
}

/// Keeps only the first quantisation step, from which the others are then derived.
pub fn with_derived_steps(stream: &[u8]) -> Vec<u8> {
    let body = find(stream, QCD);
    let first = [stream[body.start] & 0xE0 | 1, stream[body.start + 1], stream[body.start + 2]];
    [&stream[..body.start - 4], &segment(QCD, &first), &stream[body.end..]].concat()
}

/// Gives each block of an HT stream one more bit plane, and up to two passes of random bits in it: any bits
/// are valid there. The stream is grey, with at most one block in a band.
pub fn with_refinement(stream: &[u8], random: &mut impl Rng) -> Vec<u8> {
    let mut parser = Parser::default();
    let picture = parser.parse(stream).unwrap();
    let (bands, mut all) = (&picture.tiles[0].shape.bands, Vec::new());
    for last in (0..bands.len()).step_by(3) {
        let (mut header, mut body) = (String::from("1"), Vec::new());
        for band in (last.saturating_sub(2)..=last).filter(|&band| bands[band].area.samples() > 0) {
            let Some(block) = picture.blocks.iter().find(|block| usize::from(block.band) == band) else {
                header += "0";
                continue;
            };
            let passes = random.random_range(1..=3);
            let missing = "0".repeat((bands[band].planes - 1 - block.plane).into());
            header += &format!(
                "1{missing}1{}{}0{:015b}",
                ["0", "10", "1100"][passes - 1],
                "1".repeat(12),
                block.len
            );
            body.extend(&stream[picture.pieces(block).next().unwrap().bytes.clone()]);
            if passes > 1 {
                let (len, mut before) = (random.random_range(1..=block.area.samples() / 4 + 1), 0);
                header += &format!("{len:0width$b}", width = 13 + passes);
                body.extend((1..=len).map(|count| {
                    let byte = *[0xFF, 0x7F, 0, random.random(), random.random()].choose(random).unwrap();
                    before = if before == 0xFF || count == len { byte & 0x7F } else { byte };
                    before
                }));
            }
        }
        let (mut bits, mut byte) = (header.bytes().peekable(), 0);
        while bits.peek().is_some() || byte == 0xFF {
            byte = (0..8 - u8::from(byte == 0xFF))
                .fold(0, |byte, _| byte << 1 | bits.next().map_or(0, |bit| bit & 1));
            all.push(byte);
        }
        all.extend(body);
    }
    let mut main = stream[..find(stream, SOT).start - 4].to_vec();
    main[find(stream, QCD).start] += 1 << 5;
    with_tile_part(&main, &[], &all)
}
