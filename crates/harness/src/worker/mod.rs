//! The contender that stands for one of our routes. It uses the reader library as any program would.

mod cupti;
mod read;

use std::io::{BufRead, Write};
use std::path::Path;

use serde::Serialize;
use slidegate::{DecoderName, ErrorKind, Options, Reader, RouteName, Slide};

use crate::pixel_file::PixelFile;
use crate::protocol::{Answer, Open, Opened, Request, Trouble};

struct Worker {
    route: Option<RouteName>,
    decoder: Option<DecoderName>,
    /// Readers are kept by their settings, because starting a GPU decoder takes long.
    readers: Vec<((usize, u64, bool), Reader)>,
    open: Option<(Reader, Slide)>,
    pixels: Option<PixelFile>,
}

impl From<slidegate::Error> for Trouble {
    fn from(error: slidegate::Error) -> Self {
        use ErrorKind::{Device, Io, Limit, Malformed, OutOfDeviceMemory, ProbeFailed, Request};
        match error.kind() {
            Io | Malformed | Limit | Request | ProbeFailed | OutOfDeviceMemory | Device => {
                Self::failed(error)
            }
            _ => Self::unavailable(error),
        }
    }
}

fn pixel_file<'a>(slot: &'a mut Option<PixelFile>, path: &Path) -> Answer<&'a mut PixelFile> {
    let file = slot.take().filter(|file| file.path == path).map_or_else(|| PixelFile::open(path), Ok);
    Ok(slot.insert(file.map_err(Trouble::failed)?))
}

impl Worker {
    fn reader(&mut self, open: &Open) -> Reader {
        let key = (open.threads, open.tile_cache_bytes, open.poison);
        // Outside the gates only one is kept, so that memory is charged to the cell that needs it.
        self.readers.retain(|(other, _)| open.poison || *other == key);
        if let Some((_, reader)) = self.readers.iter().find(|(other, _)| *other == key) {
            return reader.clone();
        }
        let options = Options::default().gpu(0).threads(key.0).tile_cache_bytes(key.1 as usize).poison(key.2);
        let options = self.route.into_iter().fold(options, Options::route);
        let reader = Reader::new(self.decoder.into_iter().fold(options, Options::decoder));
        self.readers.push((key, reader.clone()));
        reader
    }

    fn open(&mut self, open: &Open) -> Answer<Opened> {
        self.open = None;
        let reader = self.reader(open);
        let slide = reader.open(&open.slide)?;
        let (info, selection) = (slide.info(), slide.selection(0)?);
        let opened = Opened {
            levels: info.levels.iter().map(|level| (level.width, level.height)).collect(),
            mpp: info.mpp.map(|mpp| (mpp.x, mpp.y)),
            associated: info.associated.clone(),
            orientation: info.orientation,
            output: if read::decodes_to_device(selection) { "device" } else { "host" }.to_owned(),
            settings: Vec::new(),
            selection: Some(selection.clone()),
        };
        self.open = Some((reader, slide));
        Ok(opened)
    }

    fn answer(&mut self, request: Request) -> Answer<serde_json::Value> {
        fn json(answer: impl Serialize) -> Answer<serde_json::Value> {
            serde_json::to_value(answer).map_err(Trouble::failed)
        }
        match (request, &self.open) {
            (Request::Open(open), _) => json(self.open(&open)?),
            (_, None) => Err(Trouble::failed("no slide is open")),
            (Request::Read(read), Some((reader, slide))) => {
                json(read::run(reader, slide, &read, pixel_file(&mut self.pixels, &read.pixels)?)?)
            }
            (Request::Associated { name, pixels }, Some((_, slide))) => {
                let (image, file) = (slide.associated(&name)?, pixel_file(&mut self.pixels, &pixels)?);
                file.bytes(image.pixels.len()).map_err(Trouble::failed)?.copy_from_slice(&image.pixels);
                json(image.size)
            }
        }
    }
}

/// Answers the harness on standard input and output until the input ends. With no route, selection is automatic.
pub fn serve(route: Option<RouteName>, decoder: Option<DecoderName>) -> anyhow::Result<()> {
    let mut worker = Worker { route, decoder, readers: Vec::new(), open: None, pixels: None };
    for line in std::io::stdin().lock().lines() {
        let request = serde_json::from_str(&line?).map_err(Trouble::failed);
        let answer = request.and_then(|request| worker.answer(request)).or_else(serde_json::to_value)?;
        writeln!(std::io::stdout().lock(), "{answer}")?;
    }
    Ok(())
}
