//! Finds nvImageCodec, checks its version before anything else, and makes the process's one instance.

use std::sync::OnceLock;

use parking_lot::Mutex;
use slidegate_core::{Cause, Error, ErrorKind, Result, locate};

use crate::complaints::{check, keep_message};
use crate::sys::{self, Functions};

/// The release that `sys` describes, as major and minor.
const BOUND_TO: (u32, u32) = (0, 9);

struct Found {
    library: libloading::Library,
    properties: (u32, u32),
}

fn find() -> Result<&'static Found> {
    static FOUND: OnceLock<Found> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(found);
    }
    let missing = || {
        Error::new(
            ErrorKind::LibraryMissing,
            "nvImageCodec was not found: `slidegate setup libraries` installs it",
        )
        .with_cause(Cause::NoNvImageCodec)
    };
    let paths = locate::library("nvimgcodec", "nvidia/nvimgcodec", "libnvimgcodec.so.0");
    // SAFETY: the library's initialisers have no preconditions.
    let library =
        paths.iter().find_map(|path| unsafe { libloading::Library::new(path) }.ok()).ok_or_else(missing)?;
    // Other releases have more fields here, so the call gets room to spare.
    let mut properties = [sys::Properties::default(); 4];
    // SAFETY: every release has this function, with the version as the first field after the header.
    let status = unsafe {
        let function = library
            .get::<unsafe extern "C" fn(*mut sys::Properties) -> sys::Status>("nvimgcodecGetProperties");
        function.map(|function| function(properties.as_mut_ptr()))
    };
    let [sys::Properties { version, cudart_version, .. }, ..] = properties;
    if !matches!(status, Ok(sys::SUCCESS)) || (version / 1000, version % 1000 / 100) != BOUND_TO {
        let found = if version == 0 { "another version".to_owned() } else { spell(version) };
        let message = format!(
            "nvImageCodec has the wrong version: {}.{} is needed, and {found} was found",
            BOUND_TO.0, BOUND_TO.1
        );
        return Err(Error::new(ErrorKind::LibraryVersion, message));
    }
    Ok(FOUND.get_or_init(|| Found { library, properties: (version, cudart_version) }))
}

fn spell(version: u32) -> String {
    format!("{}.{}.{}", version / 1000, version % 1000 / 100, version % 100)
}

/// The version of the nvImageCodec that would be used, or why none can be.
pub fn version() -> Result<String> {
    find().map(|found| spell(found.properties.0))
}

/// The loaded library. It stays until the process ends, as its extensions cannot be unloaded safely.
pub(crate) struct Library {
    pub functions: Functions,
    instance: usize,
}

impl Library {
    /// `driver` is the CUDA version that the driver supports. A failure is not remembered.
    pub fn get(driver: (u32, u32)) -> Result<&'static Self> {
        static LIBRARY: Mutex<Option<&'static Library>> = Mutex::new(None);
        let found = find()?;
        let built_for = found.properties.1 / 1000;
        if built_for > driver.0 {
            let message = format!(
                "the NVIDIA driver is too old: it supports CUDA {}.{}, and this nvImageCodec is built for CUDA {built_for}",
                driver.0, driver.1
            );
            return Err(Error::new(ErrorKind::DriverTooOld, message));
        }
        let mut started = LIBRARY.lock();
        match *started {
            Some(library) => Ok(library),
            None => Ok(*started.insert(Box::leak(Box::new(Self::start(found)?)))),
        }
    }

    fn start(found: &'static Found) -> Result<Self> {
        // SAFETY: `find` checked the version, and the library is never unloaded.
        let functions = unsafe { Functions::load(&found.library) }.map_err(|cause| {
            Error::new(ErrorKind::LibraryVersion, format!("nvImageCodec lacks a function: {cause}"))
        })?;
        let messenger = Box::leak(Box::new(sys::DebugMessenger {
            message_severity: sys::SEVERITY_ERROR_AND_FATAL,
            message_category: sys::EVERY_CATEGORY,
            callback: Some(keep_message),
            ..Default::default()
        }));
        let info = sys::InstanceCreateInfo {
            load_builtin_modules: 1,
            load_extension_modules: 1,
            create_debug_messenger: 1,
            debug_messenger: messenger,
            ..Default::default()
        };
        let mut instance = std::ptr::null_mut();
        // SAFETY: both pointers are to locals, and the messenger lives for ever.
        check("starting", unsafe { (functions.create_instance)(&mut instance, &info) })?;
        Ok(Self { functions, instance: instance as usize })
    }

    pub fn instance(&self) -> sys::Handle {
        self.instance as sys::Handle
    }
}
