//! Stand-ins for NVIDIA's driver, CUPTI and decoders, so that the CUDA code is tested without a GPU.
//!
//! The driver runs our kernels' own source on the host, with shared memory, barriers and warp functions, and
//! can check every access. These variables plant faults:
//!
//! | Variable | Effect |
//! |---|---|
//! | `SIMULATED_DRIVER` | The driver's CUDA version, such as 11080 |
//! | `SIMULATED_INIT_STATUS` | What `cuInit` returns |
//! | `SIMULATED_COMPUTE` | The compute capability, such as 70 |
//! | `SIMULATED_FREE_BYTES` | The largest device allocation that succeeds |
//! | `SIMULATED_PINNED_BYTES` | The largest page-locked allocation that succeeds |
//! | `SIMULATED_MODULE_STATUS` | What loading a kernel returns |
//! | `SIMULATED_NVIMGCODEC` | nvImageCodec's version, such as 800 |
//! | `SIMULATED_NVIMGCODEC_FAULT` | `memory`: no tile finds room. `dead`: every other instance refuses all tiles. `engine-refuses`: the hardware back end does. `no-engine`: the GPU has none. `header`: no tile parses. `start`: the library has no memory to start in |
//!
//! ```
//! assert!(slidegate_simulator::library("libcuda.so.1").is_file());
//! ```

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};

/// The path of `libcuda.so.1`, `libcupti.so.13`, `libnvimgcodec.so.0`, `libnvjpeg.so.13` or `libnvjpeg2k.so.0`.
pub fn library(name: &str) -> PathBuf {
    let path = Path::new(env!("OUT_DIR")).join(name);
    assert!(path.is_file(), "no simulated library is called {name}");
    path
}

/// Makes this process use the simulated driver. Call it before anything asks for a GPU.
#[allow(unsafe_code)]
pub fn load_driver() {
    // SAFETY: the library has no initialiser. Once it is loaded, its name is found before the system's.
    std::mem::forget(
        unsafe { libloading::Library::new(library("libcuda.so.1")) }.expect("the simulated driver loads"),
    );
}

/// As [`load_driver`], and kernels that are loaded from now on fail their launch, saying why on standard
/// error, at an access that is out of bounds, misaligned or in a race. They run about ten times slower.
#[allow(unsafe_code)]
pub fn load_checking_driver() {
    load_driver();
    // SAFETY: the library is loaded already and stays so, and the symbol is a C `atomic_int`.
    unsafe {
        let driver = libloading::Library::new(library("libcuda.so.1")).expect("the simulated driver loads");
        let checking = driver.get::<&AtomicI32>("simulated_checking").expect("the driver has a checker");
        checking.store(1, Ordering::SeqCst);
    }
}
