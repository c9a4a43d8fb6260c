//! Failures of the simulated driver, which pass. It is one test, since it sets the environment.
#![allow(unsafe_code)]

use std::sync::Arc;

use slidegate_core::{Cause, ErrorKind, Patch, Region, Result, Target};
use slidegate_engine::{Engine, Level, Settings};
use slidegate_fixtures::Store;
use slidegate_kernels::Native;

/// Runs `work` with a fault planted, which must give an error of `kind` with the driver's `status`, and then without.
fn fails_once<T>(fault: [&str; 2], kind: ErrorKind, status: u32, work: impl Fn() -> Result<T>) -> T {
    // SAFETY: this is the only test here, and no read is under way.
    unsafe { std::env::set_var(fault[0], fault[1]) };
    let error = work().err().expect("the fault shows");
    assert_eq!((error.kind(), error.known_cause()), (kind, Some(Cause::Cuda(status))), "{error}");
    // SAFETY: as above.
    unsafe { std::env::remove_var(fault[0]) };
    work().unwrap()
}

#[test]
fn a_failure_of_the_driver_has_its_code_and_is_not_remembered() {
    slidegate_simulator::load_driver();
    for name in ["svs-gt450", "svs-33003-444"] {
        let engine = Engine::new(Settings { threads: 1, gpu: Some(0), ..Settings::default() });
        fails_once(["SIMULATED_INIT_STATUS", "999"], ErrorKind::Device, 999, || engine.device());
        let path = Store::from_env().obtain(name, 1).unwrap().path;
        let slidegate_tiff::Detected::Slide(container) = slidegate_tiff::open(&path).unwrap() else {
            panic!("{name} is ours")
        };
        for (fault, kind) in [
            (["SIMULATED_PINNED_BYTES", "0"], ErrorKind::OutOfMemory),
            (["SIMULATED_MODULE_STATUS", "2"], ErrorKind::OutOfDeviceMemory),
        ] {
            let decoder = Arc::new(Native::default());
            let level = Level::unproven(container.levels[0].clone(), Some(decoder));
            let patches = Patch::pack(&[Region::new(0, 0, 0, 1, 1)]).unwrap();
            fails_once(fault, kind, 2, || {
                engine.read_level(&level, &patches, Target::Host(&mut [0; 3]))?.check()
            });
        }
    }
}
