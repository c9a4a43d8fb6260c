//! The host stages of a read, each by itself, on one core: planning, decoding a tile, and composing.
#![allow(missing_docs, reason = "criterion's macros write public functions")]

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use slidegate_codec::with_tile;
use slidegate_core::{ImagePatch, Patch, Plan, Rect, Region, Stats, TiledImage};
use slidegate_fixtures::Store;
use slidegate_tiff::Detected;

const WHITE: [u8; 3] = [255; 3];

fn level(name: &str) -> Arc<TiledImage> {
    match slidegate_tiff::open(&Store::from_env().obtain(name, 1).unwrap().path).unwrap() {
        Detected::Slide(container) => container.levels[0].clone(),
        _ => panic!("{name} is not a TIFF of ours"),
    }
}

/// A tile in the middle of the tissue.
fn tile(image: &TiledImage) -> u64 {
    image.tile_at(image.grid.width / 2, image.grid.height / 2).unwrap()
}

fn planning(criterion: &mut Criterion) {
    let (image, mut group) = (level("svs-jpeg-rgb"), criterion.benchmark_group("plan"));
    for batch in [1, 128, 1280] {
        let regions: Vec<_> =
            (0..batch).map(|at| Region::new(0, at * 769 % 1800, at * 433 % 1300, 256, 256)).collect();
        let patches: Vec<_> =
            Patch::pack(&regions).unwrap().into_iter().map(|patch| ImagePatch { image: 0, patch }).collect();
        group.throughput(Throughput::Elements(batch as u64));
        group.bench_function(batch.to_string(), |bencher| {
            bencher.iter(|| Plan::new(vec![&image], black_box(&patches)))
        });
    }
}

fn decoding(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("decode");
    for name in
        ["svs-jpeg-rgb", "svs-jpeg-420", "svs-33003", "svs-33005", "tiff-htj2k", "tiff-lzw", "tiff-deflate"]
    {
        let image = level(name);
        let whole = Rect::whole(image.tile);
        for (part, window) in [
            ("whole", whole),
            ("quarter", Rect { width: whole.width / 2, height: whole.height / 2, ..whole }),
        ] {
            let decode = || {
                with_tile(&image, tile(&image), window, WHITE, &mut Stats::default(), |planes| {
                    planes.bytes[0]
                })
                .unwrap()
            };
            group.bench_function(format!("{name}/{part}"), |bencher| bencher.iter(decode));
        }
    }
}

fn composing(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("compose");
    for name in ["svs-jpeg-rgb", "svs-jpeg-420", "svs-33003", "tiff-uncompressed"] {
        let image = level(name);
        let (whole, mut patch) = (Rect::whole(image.tile), vec![0; image.tile.rgb_bytes()]);
        group.throughput(Throughput::Bytes(patch.len() as u64));
        with_tile(&image, tile(&image), whole, WHITE, &mut Stats::default(), |planes| {
            // The four pieces that a random patch is made of.
            let (x, y) = (101, 147);
            let columns = [(0, x), (x, whole.width - x)];
            let pieces = [(0, y), (y, whole.height - y)]
                .map(|(y, height)| columns.map(|(x, width)| Rect { x, y, width, height }));
            group.bench_function(format!("{name}/pieces"), |bencher| {
                bencher.iter(|| {
                    pieces.as_flattened().iter().for_each(|&piece| {
                        planes.write_rgb(piece, black_box(&mut patch), whole.width, piece, WHITE)
                    })
                })
            });
            group.bench_function(format!("{name}/whole"), |bencher| {
                bencher.iter(|| planes.write_rgb(whole, black_box(&mut patch), whole.width, whole, WHITE))
            });
        })
        .unwrap();
    }
}

criterion_group!(benches, planning, decoding, composing);
criterion_main!(benches);
