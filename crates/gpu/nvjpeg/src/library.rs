//! Finds either library in nvImageCodec's wheels, and loads its functions.

use std::ffi::{c_int, c_void};

use slidegate_core::{Cause, Error, ErrorKind, Result, locate};

/// An object of a library. Whoever holds one uses it from one thread at a time, unless the library allows more.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Handle(*mut c_void);

// SAFETY: neither library ties an object to the thread that made it.
unsafe impl Send for Handle {}
// SAFETY: sharing the pointer's value gives no access by itself.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

/// Loads the first of `places`, each a folder and a file, that exists. It is never unloaded.
pub(crate) fn open(name: &str, places: &[(&str, &str)]) -> Result<&'static libloading::Library> {
    let mut paths: Vec<_> =
        places.iter().flat_map(|(folder, file)| locate::library("nvimgcodec", folder, file)).collect();
    // What was installed for this driver goes before whatever the system has.
    paths.sort_by_key(|path| !path.is_file());
    // SAFETY: the libraries' initialisers have no preconditions.
    let found = paths.iter().find_map(|path| unsafe { libloading::Library::new(path) }.ok());
    let missing = format!("{name} was not found: `slidegate setup libraries` installs it");
    let missing = Error::new(ErrorKind::LibraryMissing, missing).with_cause(Cause::NoNvImageCodec);
    found.map(|library| &*Box::leak(Box::new(library))).ok_or(missing)
}

/// Both libraries number their statuses alike.
pub(crate) fn check(step: &str, status: c_int) -> Result<()> {
    let kind = match status {
        0 => return Ok(()),
        3 => ErrorKind::Malformed,
        4 | 7 | 9 => ErrorKind::CodecUnsupported,
        5 => ErrorKind::OutOfDeviceMemory,
        _ => ErrorKind::Device,
    };
    Err(Error::new(kind, format!("{step} failed with status {status}")))
}

/// Declares `Functions`, with a method for each C function that turns its status into a result.
macro_rules! functions {
    ($($method:ident = $symbol:ident($($argument:ident: $kind:ty),*);)*) => {
        struct Functions { $($method: unsafe extern "C" fn($($kind),*) -> std::ffi::c_int,)* }

        #[allow(clippy::too_many_arguments)]
        impl Functions {
            fn load(library: &'static libloading::Library) -> Result<Self> {
                let lacking = |cause| Error::new(ErrorKind::LibraryVersion, cause);
                // SAFETY: the signatures are those of the header, for the major version in the file's name.
                unsafe { Ok(Self { $($method: *library.get(stringify!($symbol)).map_err(lacking)?,)* }) }
            }

            $(
                /// # Safety
                /// As the library's header says.
                unsafe fn $method(&self, $($argument: $kind),*) -> Result<()> {
                    // SAFETY: the caller's contract.
                    $crate::library::check(stringify!($symbol), unsafe { (self.$method)($($argument),*) })
                }
            )*
        }
    };
}
pub(crate) use functions;
