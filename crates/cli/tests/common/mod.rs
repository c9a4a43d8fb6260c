//! What several test programs need.
#![allow(dead_code, reason = "each test program uses a part")]

pub mod cases;
pub mod damage;
pub mod device_checks;
pub mod mixed;
pub mod ndpi;

use std::path::{Path, PathBuf};
use std::process::Command;

use rand::{Rng, SeedableRng};
use slidegate::{Options, Reader, Region, Slide};
use slidegate_fixtures::{Entry, Fixture, Store, catalogue};
use slidegate_libraries::Group;

pub fn fixture(name: &str) -> Fixture {
    Store::from_env().obtain(name, 1).unwrap()
}

/// The generated fixtures that are meant to be read.
pub fn readable() -> impl Iterator<Item = &'static Entry> {
    catalogue().iter().filter(|entry| !entry.public && entry.refusal.is_none())
}

pub fn open(path: &Path, options: Options) -> Slide {
    Reader::new(options).open(path).unwrap()
}

pub fn policy_file(rules: impl IntoIterator<Item = serde_json::Value>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &serde_json::json!({"schema": 1, "routes": Vec::from_iter(rules)})).unwrap();
    file
}

pub fn policy(rules: impl IntoIterator<Item = serde_json::Value>) -> slidegate::Policy {
    slidegate::Policy::load(policy_file(rules)).unwrap()
}

/// A policy that accepts these decoders for everything.
pub fn accepting(decoders: &[slidegate::DecoderName]) -> tempfile::NamedTempFile {
    let mut rules = Vec::new();
    for format in
        ["aperio", "hamamatsu", "leica", "philips", "motic", "qptiff", "generic-tiff", "ome-tiff", "dicom"]
    {
        let route = if format == "dicom" { "dicom-cuda" } else { "tiff-cuda" };
        for (codec, decoder) in
            slidegate::Codec::ALL.iter().flat_map(|codec| decoders.iter().map(move |one| (codec, one)))
        {
            let rule = serde_json::json!({
                "format": format, "codec": codec, "route": route, "decoder": decoder, "verdict": "accept",
            });
            rules.push(rule);
        }
    }
    policy_file(rules)
}

pub fn need(group: Group) -> PathBuf {
    slidegate_libraries::ensure(group, None).unwrap()
}

/// Regions of mixed sizes and levels, some of which reach outside the slide.
pub fn scatter(slide: &Slide, count: usize, seed: u64) -> Vec<Region> {
    let (levels, mut random) = (&slide.info().levels, rand_chacha::ChaCha8Rng::seed_from_u64(seed));
    let mut one = || {
        let index = random.random_range(..levels.len());
        let [x, y] = [levels[index].width, levels[index].height]
            .map(|side| random.random_range(-60..i64::from(side) + 10));
        Region::new(index as u32, x, y, random.random_range(1..300), random.random_range(1..200))
    };
    (0..count).map(|_| one()).collect()
}

pub fn largest_error(a: &[u8], b: &[u8]) -> u8 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a.abs_diff(*b)).max().unwrap()
}

pub fn mean_error(a: &[u8], b: &[u8]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| f64::from(a.abs_diff(*b))).sum::<f64>() / a.len() as f64
}

pub fn read_png(path: &Path) -> Vec<u8> {
    let mut decoder = png::Decoder::new(std::io::BufReader::new(std::fs::File::open(path).unwrap()));
    decoder.set_transformations(png::Transformations::EXPAND);
    let mut reader = decoder.read_info().unwrap();
    let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
    assert_eq!(reader.next_frame(&mut pixels).unwrap().color_type, png::ColorType::Rgb);
    pixels
}

pub fn slidegate() -> Command {
    let mut command =
        Command::new(std::env::var_os("SLIDEGATE_BIN").unwrap_or(env!("CARGO_BIN_EXE_slidegate").into()));
    command.env("SLIDEGATE_OFFLINE", "1");
    command
}

/// The exit status, and standard output followed by standard error.
pub fn finish(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

/// A folder of simulated NVIDIA libraries, which also hides any real ones that pip installed.
pub struct Simulated(pub tempfile::TempDir);

impl Simulated {
    pub fn new(libraries: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in libraries {
            std::os::unix::fs::symlink(slidegate_simulator::library(name), folder.path().join(name)).unwrap();
        }
        for group in [Group::OpenSlide, Group::Oracles] {
            std::os::unix::fs::symlink(need(group), folder.path().join(group.name())).unwrap();
        }
        Self(folder)
    }

    pub fn slidegate(&self) -> Command {
        let mut command = slidegate();
        command
            .env("LD_LIBRARY_PATH", self.0.path())
            .env("SLIDEGATE_LIBRARIES", self.0.path())
            .env("PIP_NO_INDEX", "1");
        command
    }
}
