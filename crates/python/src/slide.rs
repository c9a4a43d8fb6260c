//! Readers and open slides.
#![allow(unsafe_code)]

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use slidegate::{
    DeviceSpan, Interrupt, MaskSource, Options, PatchStatus, Policy, Result, Size, StorageOptions, Target,
    Turn, fork,
};

use crate::errors::{bad_argument, explain, raise};
use crate::file_object::FileObject;
use crate::fork::{Local, detached, interruptible};
use crate::form::{self, Form};
use crate::grid::{GridArguments, MaskArgument, mask_source};
use crate::memory::DeviceMemory;

/// The package's `_storage._Fields`.
#[derive(FromPyObject)]
struct StorageArguments {
    cloud: Vec<(String, String)>,
    instance_credentials: Option<bool>,
    timeout: Option<f64>,
    disk_cache: Option<PathBuf>,
    disk_cache_bytes: Option<u64>,
}

impl StorageArguments {
    fn into_options(self) -> StorageOptions {
        let mut options = StorageOptions::default();
        for (name, value) in self.cloud {
            options = options.cloud(&name, value);
        }
        if let Some(ask) = self.instance_credentials {
            options = options.instance_credentials(ask);
        }
        if let Some(seconds) = self.timeout {
            options = options.timeout(Duration::from_secs_f64(seconds));
        }
        if let Some(folder) = self.disk_cache {
            options = options.disk_cache(folder);
        }
        if let Some(bytes) = self.disk_cache_bytes {
            options = options.disk_cache_bytes(bytes);
        }
        options
    }
}

/// Where a slide's bytes are, which decides how a call waits for them.
enum Origin {
    FileSystem,
    Address,
    FileObject(FileObject),
}

impl Origin {
    /// Runs work that takes long wherever the slide is, so that Ctrl-C ends it.
    fn long<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Interrupt) -> Result<T> + Send,
    ) -> PyResult<T> {
        match self {
            Self::FileObject(file) => file.serve(py, work),
            _ => interruptible(py, work),
        }
    }

    /// Runs work that is brief unless a server keeps it waiting.
    fn brief<T: Send>(&self, py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
        match self {
            Self::FileSystem => detached(py, work),
            _ => self.long(py, |_| fork::reading(work)),
        }
    }
}

#[pyclass(frozen, module = "slidegate._native")]
#[derive(Clone)]
pub struct Reader {
    pub reader: Arc<Local<slidegate::Reader>>,
}

#[pymethods]
impl Reader {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are the fields of the package's `Settings`")]
    fn new(
        gpu: Option<u32>,
        route: Option<&str>,
        decoder: Option<&str>,
        threads: usize,
        policy: Option<PathBuf>,
        batch: Option<usize>,
        tile_cache_bytes: Option<usize>,
        match_openslide: bool,
        storage: StorageArguments,
    ) -> PyResult<Self> {
        let mut options = Options::default().threads(threads).storage(storage.into_options());
        if let Some(bytes) = tile_cache_bytes {
            options = options.tile_cache_bytes(bytes);
        }
        if match_openslide {
            options = options.match_openslide();
        }
        if let Some(gpu) = gpu {
            options = options.gpu(gpu);
        }
        if let Some(route) = route {
            options = options.route(route.parse().map_err(raise)?);
        }
        if let Some(decoder) = decoder {
            options = options.decoder(decoder.parse().map_err(raise)?);
        }
        if let Some(policy) = policy {
            options = options.policy(Policy::load(policy).map_err(bad_argument)?);
        }
        if let Some(batch) = batch {
            options = options.batch(batch);
        }
        Ok(Self { reader: Arc::new(Local::new(slidegate::Reader::new(options))) })
    }

    fn open(&self, py: Python<'_>, path: PathBuf, series: u32, focal: u32) -> PyResult<Slide> {
        let origin = if slidegate::is_address(&path) { Origin::Address } else { Origin::FileSystem };
        let plane = slidegate::Plane { focal, optical_path: 0 };
        let slide = origin.brief(py, || self.reader.open_series(path, series, plane))?;
        Ok(Slide { slide: Local::new(slide), origin, _reader: self.clone() })
    }

    /// Opens the slide of `size` bytes that `read(offset, length)` gives ranges of.
    fn open_object(&self, py: Python<'_>, name: PathBuf, size: u64, read: Py<PyAny>) -> PyResult<Slide> {
        let (file, source) = FileObject::new(read, size);
        let origin = Origin::FileObject(file);
        let slide = origin.brief(py, || self.reader.open_source(name, source))?;
        Ok(Slide { slide: Local::new(slide), origin, _reader: self.clone() })
    }

    fn find_slides(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<std::ffi::OsString>> {
        let found = interruptible(py, |interrupt| self.reader.find_slides(&path, interrupt))?;
        Ok(found.into_iter().map(Into::into).collect())
    }

    /// Memory for `count` patches, from the GPU's pool.
    fn allocate(&self, py: Python<'_>, form: &Form, count: usize) -> PyResult<DeviceMemory> {
        detached(py, || self.reader.for_cuda()?.device_buffer(form.bytes(count)?)).map(DeviceMemory::new)
    }
}

/// The place in the read, and the reason, of each patch that failed.
type Failures = Vec<(usize, String)>;

/// A width, a height and the pixels.
type Picture<'py> = (u32, u32, Bound<'py, PyByteArray>);

/// The level, the extent, the scale and whether it is resampled.
type Geometry = (u32, (f64, f64), Option<(f64, f64)>, bool);

#[pyclass(frozen, module = "slidegate._native")]
pub struct Slide {
    slide: Local<slidegate::Slide>,
    origin: Origin,
    /// Keeps a child, which may open slides with its parent's reader, from dropping that reader's threads.
    _reader: Reader,
}

impl Slide {
    fn read(&self, form: &Form, corners: &[u8], turns: &[u8], target: Target<'_>) -> Result<Failures> {
        let turns = turns.iter().map(|&bits| Turn::from_bits(bits));
        let patches: Vec<_> = form::corners(corners).into_iter().zip(turns).collect();
        let outcome = self.slide.with_mpp(form.slide_mpp).read_patches(&form.spec, &patches, target)?;
        let failure = |(index, status): (usize, &PatchStatus)| match status {
            PatchStatus::Failed(error) => Some((index, explain(error))),
            _ => None,
        };
        Ok(outcome.statuses.iter().enumerate().filter_map(failure).collect())
    }
}

#[pymethods]
impl Slide {
    /// The metadata, as JSON.
    fn info(&self) -> String {
        serde_json::json!(self.slide.info()).to_string()
    }

    /// A level's route, as JSON in which each error is a message.
    fn selection(&self, py: Python<'_>, level: u32) -> PyResult<String> {
        let selection = self.origin.brief(py, || self.slide.selection(level))?;
        let mut json = serde_json::json!(selection);
        json["host_only"] = selection.host_only.as_ref().map(explain).into();
        for (index, rejection) in selection.rejected.iter().enumerate() {
            json["rejected"][index]["reason"]["message"] = explain(&rejection.reason).into();
        }
        Ok(json.to_string())
    }

    fn associated<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Picture<'py>> {
        let image = self.origin.brief(py, || self.slide.associated(name))?;
        Ok((image.size.width, image.size.height, PyByteArray::new(py, &image.pixels)))
    }

    fn thumbnail<'py>(&self, py: Python<'py>, width: u32, height: u32) -> PyResult<Picture<'py>> {
        let image =
            self.origin.long(py, |interrupt| self.slide.thumbnail(Size::new(width, height), interrupt))?;
        Ok((image.size.width, image.size.height, PyByteArray::new(py, &image.pixels)))
    }

    fn patch_geometry(&self, py: Python<'_>, form: &Form) -> PyResult<Geometry> {
        let found =
            self.origin.brief(py, || self.slide.with_mpp(form.slide_mpp).patch_geometry(&form.spec))?;
        Ok((found.level, found.extent.into(), found.mpp.map(|mpp| (mpp.x, mpp.y)), found.resampled))
    }

    fn tissue_mask<'py>(&self, py: Python<'py>, slide_mpp: Option<[f64; 2]>) -> PyResult<Picture<'py>> {
        let (size, pixels) = self.origin.long(py, |interrupt| {
            let mask = self.slide.with_mpp(form::mpp(slide_mpp)).mask(&MaskSource::Tissue, interrupt)?;
            Ok((mask.size(), mask.to_pixels(mask.size())?))
        })?;
        Ok((size.width, size.height, PyByteArray::new(py, &pixels)))
    }

    fn tissue_grid<'py>(
        &self,
        py: Python<'py>,
        form: &Form,
        grid: GridArguments,
        mask: Option<MaskArgument<'py>>,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let mask = mask_source(mask)?;
        let corners = self.origin.long(py, |interrupt| {
            self.slide.with_mpp(form.slide_mpp).grid(&form.spec, grid.options(), &mask, interrupt)
        })?;
        Ok(form::corner_bytes(py, &corners))
    }

    /// The picture, and the same as a PNG file.
    fn tissue_preview<'py>(
        &self,
        py: Python<'py>,
        form: &Form,
        mask: Option<MaskArgument<'py>>,
        corners: &[u8],
        bounds: [u32; 2],
    ) -> PyResult<(Picture<'py>, Bound<'py, PyBytes>)> {
        let (mask, corners) = (mask_source(mask)?, form::corners(corners));
        let (image, png) = self.origin.long(py, |interrupt| {
            let (slide, bounds) = (self.slide.with_mpp(form.slide_mpp), Size::new(bounds[0], bounds[1]));
            let image =
                slide.preview(&slide.mask(&mask, interrupt)?, &form.spec, &corners, bounds, interrupt)?;
            slidegate::encode_png(&image.pixels, image.size).map(|png| (image, png))
        })?;
        Ok((
            (image.size.width, image.size.height, PyByteArray::new(py, &image.pixels)),
            PyBytes::new(py, &png),
        ))
    }

    fn icc_profile<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        Ok(self.origin.brief(py, || self.slide.icc_profile())?.map(|profile| PyBytes::new(py, &profile)))
    }

    fn read_rgba<'py>(
        &self,
        py: Python<'py>,
        level: u32,
        corner: slidegate::Corner,
        width: u32,
        height: u32,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let size = Size::new(width, height);
        PyByteArray::new_with(py, (size.pixels() as usize).saturating_mul(4), |pixels| {
            self.origin.brief(py, || self.slide.read_rgba(level, corner, size, pixels))
        })
    }

    /// Reads into a writable array at `address`, which has room for every patch.
    fn read_to_host(
        &self,
        py: Python<'_>,
        form: &Form,
        corners: &[u8],
        turns: &[u8],
        address: usize,
    ) -> PyResult<Failures> {
        self.origin.brief(py, || {
            let host = match form.bytes(turns.len())? {
                0 => &mut [],
                // SAFETY: the package passes the address of a contiguous array of this length, and holds the array.
                len => unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) },
            };
            self.read(form, corners, turns, Target::Host(host))
        })
    }

    /// The same for an array on the reader's GPU, in the order of `stream`.
    fn read_to_device(
        &self,
        py: Python<'_>,
        form: &Form,
        corners: &[u8],
        turns: &[u8],
        address: u64,
        stream: usize,
    ) -> PyResult<Failures> {
        self.origin.brief(py, || {
            self.slide.for_cuda()?;
            // SAFETY: the package has checked the array's length and GPU. Its user vouches for the stream, and
            // keeps the array for as long as any other work on that stream would need it.
            let span = unsafe { DeviceSpan::new(address, form.bytes(turns.len())?, stream) };
            self.read(form, corners, turns, Target::Device(span))
        })
    }

    /// The same for memory from a pool.
    fn read_to_pooled(
        &self,
        py: Python<'_>,
        form: &Form,
        corners: &[u8],
        turns: &[u8],
        memory: &DeviceMemory,
    ) -> PyResult<Failures> {
        self.origin
            .brief(py, || memory.lock()?.refill(|span| self.read(form, corners, turns, Target::Device(span))))
    }
}
