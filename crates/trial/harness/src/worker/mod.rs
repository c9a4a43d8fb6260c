//! The contender that stands for one of our routes. It uses the reader library as any program would.

mod cupti;
mod downloader;
mod fetch;
mod read;
mod threads;
mod tiles;

use std::io::{BufRead, Write};
use std::path::Path;

use serde::Serialize;
use slidegate::{DecoderName, ErrorKind, Options, Reader, RouteName, Slide};

use crate::pixel_file::PixelFile;
use crate::protocol::{Answer, Failure, Open, Opened, Request};

struct OpenedSlide {
    reader: Reader,
    slide: Slide,
    request: Open,
}

struct Worker {
    route: Option<RouteName>,
    decoder: Option<DecoderName>,
    open: Option<OpenedSlide>,
    decoders: Option<tiles::Decoders>,
    downloader: Option<downloader::Downloader>,
    pixels: Option<PixelFile>,
}

impl From<slidegate::Error> for Failure {
    fn from(error: slidegate::Error) -> Self {
        use ErrorKind::{
            Changed, Device, Io, Limit, Malformed, OutOfDeviceMemory, OutOfMemory, ProbeFailed, Request,
        };
        let class = Some(error.class());
        match error.kind() {
            // Another job may hold the memory, so this says nothing of the route.
            OutOfDeviceMemory => {
                let advice = "free the GPU or lower `batch`, and run the trial again";
                Self { class, ..Self::unavailable(format!("{error}; {advice}")) }
            }
            // Wrong pixels from the probe are the very thing that a trial looks for.
            ProbeFailed => Self::failed(error),
            Io | Changed | OutOfMemory | Device | Malformed | Limit | Request => {
                Self { class, ..Self::failed(error) }
            }
            _ => Self { class, ..Self::unavailable(error) },
        }
    }
}

fn pixel_file<'a>(slot: &'a mut Option<PixelFile>, path: &Path) -> Answer<&'a mut PixelFile> {
    let file = slot.take().filter(|file| file.path == path).map_or_else(|| PixelFile::open(path), Ok);
    Ok(slot.insert(file.map_err(Failure::system)?))
}

impl Worker {
    fn open(&mut self, open: &Open) -> Answer<Opened> {
        // Each slide gets a new reader, so that it is charged only for the pools and the cache that it needs.
        (self.open, self.decoders) = (None, None);
        let mut options = Options::default()
            .gpu(0)
            .threads(open.threads)
            .tile_cache_bytes(open.tile_cache_bytes as usize)
            .poison(open.poison);
        if let Some(route) = self.route {
            options = options.route(route);
        }
        if let Some(decoder) = self.decoder {
            options = options.decoder(decoder);
        }
        let reader = Reader::new(options);
        let slide = reader.open(&open.slide)?;
        let (info, selection) = (slide.info(), slide.selection(0)?);
        let opened = Opened {
            levels: info.levels.iter().map(|level| (level.width, level.height)).collect(),
            mpp: info.mpp.map(|mpp| (mpp.x, mpp.y)),
            associated: info.associated.clone(),
            orientation: info.orientation,
            output: if read::decodes_to_device(selection) { "device" } else { "host" }.to_owned(),
            settings: Vec::new(),
            takes_unchecked: read::decodes_to_device(selection),
            selection: Some(selection.clone()),
        };
        self.open = Some(OpenedSlide { reader, slide, request: open.clone() });
        Ok(opened)
    }

    fn answer(&mut self, request: Request) -> Answer<serde_json::Value> {
        fn json(answer: impl Serialize) -> Answer<serde_json::Value> {
            serde_json::to_value(answer).map_err(Failure::failed)
        }
        match (request, &self.open) {
            (Request::Open(open), _) => json(self.open(&open)?),
            (Request::Mirror(setup), _) => json(crate::mirror::start(&setup)?),
            (Request::Fetch(request), _) => json(fetch::run(&request).map_err(Failure::system)?),
            (
                Request::LoadFrom(_)
                | Request::Prepare(_)
                | Request::Feed(_)
                | Request::Begin(_)
                | Request::Load(_),
                _,
            ) => Err(Failure::unavailable("this worker runs no model")),
            (_, None) => Err(Failure::failed("no slide is open")),
            (Request::Read(read), Some(OpenedSlide { request: open, .. })) if read.tiles.is_some() => {
                let decoders = match &mut self.decoders {
                    Some(decoders) => decoders,
                    none => none.insert(tiles::Decoders::new(&open.slide, open.threads)?),
                };
                json(decoders.run(&read, pixel_file(&mut self.pixels, &read.pixels)?)?)
            }
            (Request::Read(read), Some(OpenedSlide { reader, slide, .. })) => json(read::run(
                reader,
                slide,
                &read,
                &mut self.downloader,
                pixel_file(&mut self.pixels, &read.pixels)?,
            )?),
            (Request::Associated { name, pixels }, Some(OpenedSlide { slide, .. })) => {
                let (image, file) = (slide.associated(&name)?, pixel_file(&mut self.pixels, &pixels)?);
                file.bytes(image.pixels.len()).map_err(Failure::system)?.copy_from_slice(&image.pixels);
                json(image.size)
            }
        }
    }
}

/// Answers the harness on standard input and output until the input ends. With no route, selection is automatic.
pub fn serve(route: Option<RouteName>, decoder: Option<DecoderName>) -> anyhow::Result<()> {
    let mut worker = Worker { route, decoder, open: None, decoders: None, downloader: None, pixels: None };
    for line in std::io::stdin().lock().lines() {
        let request = serde_json::from_str(&line?).map_err(Failure::failed);
        let answer = request.and_then(|request| worker.answer(request)).or_else(serde_json::to_value)?;
        writeln!(std::io::stdout().lock(), "{answer}")?;
    }
    Ok(())
}
