//! OpenSlide 4, loaded at run time. Pixels are its premultiplied ARGB words.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use slidegate_core::{Cause, Error, ErrorKind, Level, Result, Size, limits, locate, memory};

use crate::budget::USUAL_CACHE_BYTES;
use crate::{refused, unrecognised};

/// OpenSlide draws a coarse tile of these vendors in as many pieces as level 0 has tiles under it. With no cache
/// at all, it would decode the tile again for each piece.
const DRAWN_IN_PIECES: [&str; 2] = ["mirax", "ventana"];

type Raw = *mut c_void;
type Text = *const c_char;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions { $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)* }

        impl Functions {
            fn load(library: &'static libloading::Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: these are the signatures in `openslide.h`, and the library is never unloaded.
                Ok(unsafe { Self { $($name: *library.get(concat!("openslide_", stringify!($name)))?,)* } })
            }
        }
    };
}

functions! {
    get_version() -> Text;
    open(Text) -> Raw;
    close(Raw);
    get_error(Raw) -> Text;
    get_level_count(Raw) -> i32;
    get_level_dimensions(Raw, i32, *mut i64, *mut i64);
    get_level_downsample(Raw, i32) -> f64;
    read_region(Raw, *mut u32, i64, i64, i32, i64, i64);
    get_property_names(Raw) -> *const Text;
    get_property_value(Raw, Text) -> Text;
    get_associated_image_names(Raw) -> *const Text;
    get_associated_image_dimensions(Raw, Text, *mut i64, *mut i64);
    read_associated_image(Raw, Text, *mut u32);
    get_icc_profile_size(Raw) -> i64;
    read_icc_profile(Raw, *mut u8);
    cache_create(usize) -> Raw;
    set_cache(Raw, Raw);
    cache_release(Raw);
}

fn functions() -> Result<&'static Functions> {
    static LOADED: OnceLock<Functions> = OnceLock::new();
    if let Some(functions) = LOADED.get() {
        return Ok(functions);
    }
    let missing = || {
        Error::new(
            ErrorKind::LibraryMissing,
            "OpenSlide 4 was not found: `slidegate setup libraries` installs it",
        )
        .with_cause(Cause::NoOpenSlide)
    };
    let paths = locate::library("openslide", "openslide_bin", "libopenslide.so.1");
    // SAFETY: the library's initialisers have no preconditions.
    let library =
        paths.iter().find_map(|path| unsafe { libloading::Library::new(path) }.ok()).ok_or_else(missing)?;
    let functions = Functions::load(Box::leak(Box::new(library))).map_err(|cause| {
        Error::new(ErrorKind::LibraryVersion, format!("OpenSlide has the wrong version: {cause}"))
    })?;
    Ok(LOADED.get_or_init(|| functions))
}

/// # Safety
/// `text` must be null or a C string.
unsafe fn string(text: Text) -> Option<String> {
    // SAFETY: the caller's contract.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// # Safety
/// `list` must be an array of C strings that ends with a null, and must outlive the result.
unsafe fn each(list: *const Text) -> impl Iterator<Item = Text> {
    // SAFETY: the caller's contract; nothing past the null is read.
    (0..).map(move |index| unsafe { *list.add(index) }).take_while(|text| !text.is_null())
}

fn resize(argb: &mut Vec<u32>, len: usize) -> Result<()> {
    memory::reserve(argb, len.saturating_sub(argb.len())).map(|()| argb.resize(len, 0))
}

/// The version of the OpenSlide that would be used, or why none can be.
pub fn version() -> Result<String> {
    // SAFETY: the function returns a static C string.
    Ok(unsafe { string((functions()?.get_version)()) }.unwrap_or_default())
}

/// An `openslide_cache_t`.
struct Cache {
    functions: &'static Functions,
    raw: Raw,
    bytes: usize,
    process: u32,
}

// SAFETY: OpenSlide locks a cache in every call on it.
unsafe impl Send for Cache {}
// SAFETY: as above.
unsafe impl Sync for Cache {}

impl Cache {
    fn new(functions: &'static Functions, bytes: usize) -> Self {
        // SAFETY: the function takes any size.
        let raw = unsafe { (functions.cache_create)(bytes) };
        Self { functions, raw, bytes, process: std::process::id() }
    }

    /// This process's cache of that size. A forked child makes its own, since a thread may have held the parent's.
    fn shared(functions: &'static Functions, bytes: usize) -> Arc<Self> {
        static SHARED: Mutex<Vec<Weak<Cache>>> = Mutex::new(Vec::new());
        let mut shared = SHARED.lock();
        shared.retain(|cache| cache.strong_count() > 0);
        let fits = |cache: &Arc<Self>| cache.bytes == bytes && cache.process == std::process::id();
        shared.iter().filter_map(Weak::upgrade).find(fits).unwrap_or_else(|| {
            let cache = Arc::new(Self::new(functions, bytes));
            shared.push(Arc::downgrade(&cache));
            cache
        })
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        // SAFETY: this is the one release of our reference. Handles hold their own.
        unsafe { (self.functions.cache_release)(self.raw) }
    }
}

/// An `openslide_t`. After one error, every call on it fails.
pub(crate) struct Handle {
    functions: &'static Functions,
    raw: Raw,
    /// Held so that other slides find it. `None` while the tile cache is off.
    shared_cache: Mutex<Option<Arc<Cache>>>,
    /// Set where tiles are kept for the length of a region. It counts the regions that are being read.
    regions: Option<Mutex<usize>>,
}

// SAFETY: OpenSlide allows every call but `close` from any threads at once.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub fn open(path: &Path, cache_bytes: usize) -> Result<Self> {
        let (functions, path) =
            (functions()?, CString::new(path.as_os_str().as_bytes()).map_err(Error::request)?);
        // SAFETY: the path is a C string.
        let raw = unsafe { (functions.open)(path.as_ptr()) };
        if raw.is_null() {
            return Err(unrecognised());
        }
        let mut handle = Self { functions, raw, shared_cache: Mutex::default(), regions: None };
        handle.check()?;
        // SAFETY: the handle is open, and the result is null or a C string.
        let vendor = unsafe { string((functions.get_property_value)(raw, c"openslide.vendor".as_ptr())) };
        if cache_bytes > 0 {
            handle.grow_cache(cache_bytes);
        } else if vendor.is_some_and(|vendor| DRAWN_IN_PIECES.contains(&vendor.as_str())) {
            handle.set_cache(&Cache::new(functions, USUAL_CACHE_BYTES));
            handle.regions = Some(Mutex::new(0));
        } else {
            handle.set_cache(&Cache::new(functions, 0));
        }
        Ok(handle)
    }

    /// Moves to the shared cache of `bytes`, unless the handle's own is as large. What it has cached is lost.
    pub fn grow_cache(&self, bytes: usize) {
        let mut own = self.shared_cache.lock();
        if own.as_ref().is_none_or(|cache| cache.bytes < bytes) {
            self.set_cache(own.insert(Cache::shared(self.functions, bytes)));
        }
    }

    fn set_cache(&self, cache: &Cache) {
        // SAFETY: both are alive, and the handle takes its own reference to the cache.
        unsafe { (self.functions.set_cache)(self.raw, cache.raw) }
    }

    /// Runs `read`, and then drops the tiles that were kept only for it.
    fn as_region(&self, read: impl FnOnce()) {
        let Some(regions) = &self.regions else { return read() };
        *regions.lock() += 1;
        read();
        let mut reading = regions.lock();
        *reading -= 1;
        if *reading == 0 {
            self.set_cache(&Cache::new(self.functions, USUAL_CACHE_BYTES));
        }
    }

    fn check(&self) -> Result<()> {
        // SAFETY: the handle is open, and the result is null or a C string.
        unsafe { string((self.functions.get_error)(self.raw)) }.map_or(Ok(()), |cause| Err(refused(cause)))
    }

    pub fn levels(&self) -> Result<Vec<Level>> {
        let level = |index| {
            let (mut width, mut height) = (0, 0);
            // SAFETY: the handle is open, and the pointers are to locals.
            let downsample = unsafe {
                (self.functions.get_level_dimensions)(self.raw, index, &mut width, &mut height);
                (self.functions.get_level_downsample)(self.raw, index)
            };
            limits::IMAGE_SIDE.check(width.max(height) as u64)?;
            Ok(Level { width: width as u32, height: height as u32, downsample, tile: None })
        };
        // SAFETY: the handle is open.
        (0..unsafe { (self.functions.get_level_count)(self.raw) }).map(level).collect()
    }

    pub fn properties(&self) -> Result<BTreeMap<String, String>> {
        // SAFETY: the handle is open, and owns the list and the strings.
        Ok(unsafe {
            let pair = |name| string(name).zip(string((self.functions.get_property_value)(self.raw, name)));
            each((self.functions.get_property_names)(self.raw)).filter_map(pair).collect()
        })
    }

    pub fn associated_names(&self) -> Result<Vec<String>> {
        // SAFETY: the handle is open, and owns the list and the strings.
        Ok(unsafe {
            each((self.functions.get_associated_image_names)(self.raw))
                .filter_map(|name| string(name))
                .collect()
        })
    }

    pub fn associated(&self, name: &str, argb: &mut Vec<u32>) -> Result<Size> {
        let (name, mut width, mut height) = (CString::new(name).map_err(Error::request)?, 0, 0);
        // SAFETY: the handle is open, and the pointers are to locals.
        unsafe {
            (self.functions.get_associated_image_dimensions)(self.raw, name.as_ptr(), &mut width, &mut height)
        };
        self.check()?;
        limits::REGION_PIXELS.check((width as u64).saturating_mul(height as u64))?;
        resize(argb, (width * height) as usize)?;
        // SAFETY: the buffer has the size that OpenSlide just gave.
        unsafe { (self.functions.read_associated_image)(self.raw, name.as_ptr(), argb.as_mut_ptr()) };
        self.check().map(|()| Size::new(width as u32, height as u32))
    }

    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>> {
        // SAFETY: the handle is open.
        let size = unsafe { (self.functions.get_icc_profile_size)(self.raw) }.max(0) as u64;
        limits::METADATA_BYTES.check(size)?;
        let mut profile = memory::zeroed(size as usize)?;
        // SAFETY: the buffer has the size that OpenSlide just gave.
        unsafe { (self.functions.read_icc_profile)(self.raw, profile.as_mut_ptr()) };
        self.check().map(|()| (size > 0).then_some(profile))
    }

    /// `origin` is in level-0 pixels.
    pub fn read(&self, level: u32, origin: (u32, u32), size: Size, argb: &mut Vec<u32>) -> Result<()> {
        resize(argb, size.pixels() as usize)?;
        let (x, y, width, height) = (origin.0.into(), origin.1.into(), size.width.into(), size.height.into());
        // SAFETY: the handle is open, and the buffer has a word for each pixel.
        self.as_region(|| unsafe {
            (self.functions.read_region)(self.raw, argb.as_mut_ptr(), x, y, level as i32, width, height)
        });
        self.check()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the handle.
        unsafe { (self.functions.close)(self.raw) }
    }
}
