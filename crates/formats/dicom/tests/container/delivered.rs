//! Series as they are delivered: some folders down, with a DICOMDIR, in a zip, or several together.

use std::fs;
use std::io::Write;

use dicom_dictionary_std::{tags, uids};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rawzip::{CompressionMethod, ZipArchiveWriter};
use slidegate_core::{Container, ErrorKind, Plane};

use crate::writer::*;
use crate::{assert_error, numbers, sizes};

/// A random series, some folders down.
struct Delivery {
    sizes: Vec<(u32, u32)>,
    files: Vec<(String, Vec<u8>)>,
}

impl Delivery {
    fn new(rng: &mut ChaCha8Rng, series: u32) -> Self {
        let (width, height) = (8 * rng.random_range(4..20), 8 * rng.random_range(4..20));
        let sizes: Vec<_> =
            (0..rng.random_range(1..4)).map(|level| (width >> level, height >> level)).collect();
        let folder = format!("{series}/{}", "down/".repeat(rng.random_range(0..6)));
        let file = |(level, &(width, height)): (usize, &(u32, u32))| {
            let set = DataSet::level(&format!("1.{series}.{level}"), width, height);
            (format!("{folder}IM{level}"), set.text(tags::SERIES_INSTANCE_UID, b"UI", series).file())
        };
        let mut files: Vec<_> = sizes.iter().enumerate().map(file).collect();
        files.extend([("LICENSE".to_owned(), Vec::new()), ("notes.txt".to_owned(), vec![b'x'; 300])]);
        Self { sizes, files }
    }

    fn write(&self, root: &std::path::Path) {
        for (name, bytes) in &self.files {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), bytes).unwrap();
        }
    }

    fn zip(&self, deflated: bool) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut archive = ZipArchiveWriter::new(&mut bytes);
        let method = if deflated { CompressionMethod::DEFLATE } else { CompressionMethod::STORE };
        for (name, content) in &self.files {
            let (mut entry, config) =
                archive.new_file(name.as_str()).compression_method(method).start().unwrap();
            let sink: Box<dyn Write> = match deflated {
                true => Box::new(flate2::write::DeflateEncoder::new(&mut entry, flate2::Compression::fast())),
                false => Box::new(&mut entry),
            };
            let mut writer = config.wrap(sink);
            writer.write_all(content).unwrap();
            let descriptor = writer.finish().unwrap().1;
            entry.finish(descriptor).unwrap();
        }
        archive.finish().unwrap();
        bytes
    }

    #[track_caller]
    fn assert_opens(&self, path: &std::path::Path) -> Container {
        assert!(path.is_dir() || slidegate_dicom::detect(&slidegate_storage::open(path).unwrap()).unwrap());
        let slide = slidegate_dicom::open(path, Plane::default()).unwrap();
        assert_eq!(sizes(&slide), self.sizes);
        for level in &slide.levels {
            assert_eq!(numbers(level), (0..level.grid.pixels() as i32).collect::<Vec<_>>());
        }
        slide
    }
}

#[test]
fn a_series_opens_from_above_from_its_dicomdir_and_from_a_zip() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..20 {
        let (delivery, root) = (Delivery::new(&mut rng, 1), tempfile::tempdir().unwrap());
        let [index, zip] = ["index", "archive"].map(|name| root.path().join(name));
        let directory =
            DataSet::default().text(tags::SOP_CLASS_UID, b"UI", uids::MEDIA_STORAGE_DIRECTORY_STORAGE);
        delivery.write(root.path());
        fs::write(&index, directory.file()).unwrap();
        fs::write(&zip, delivery.zip(rng.random())).unwrap();
        delivery.assert_opens(root.path());
        delivery.assert_opens(&index);
        assert_eq!(delivery.assert_opens(&zip).files, [zip]);
        assert_eq!(slidegate_dicom::slides_in(root.path()).unwrap(), [root.path()]);
    }
}

#[test]
fn several_slides_under_a_folder_are_listed() {
    let (mut rng, root) = (ChaCha8Rng::seed_from_u64(2), tempfile::tempdir().unwrap());
    let deliveries: Vec<_> = (0..5).map(|series| Delivery::new(&mut rng, series)).collect();
    deliveries.iter().for_each(|delivery| delivery.write(root.path()));
    let mut paths = slidegate_dicom::slides_in(root.path()).unwrap();
    paths.sort();
    assert_eq!(paths.len(), 5);
    for (delivery, path) in deliveries.iter().zip(paths) {
        delivery.assert_opens(&path);
        let error = slidegate_dicom::open(root.path(), Plane::default()).unwrap_err();
        assert_error(error, ErrorKind::Request, &delivery.files[0].0);
    }
}

#[test]
fn mutated_zips_never_panic() {
    let (mut rng, file) = (ChaCha8Rng::seed_from_u64(3), tempfile::NamedTempFile::new().unwrap());
    let (delivery, mut refused) = (Delivery::new(&mut rng, 1), 0);
    for original in [delivery.zip(false), delivery.zip(true)] {
        for _ in 0..400 {
            let mut bytes = original.clone();
            // The central directory is at the end.
            for _ in 0..3 {
                let reach = [300, original.len()][rng.random_range(0..2)];
                bytes[original.len() - 1 - rng.random_range(0..reach)] = rng.random();
            }
            fs::write(&file, bytes).unwrap();
            refused += u32::from(slidegate_dicom::open(file.path(), Plane::default()).is_err());
        }
    }
    assert!((100..800).contains(&refused), "{refused}");
}
