//! What each fuzz target does with an input. A panic, a hang or a large allocation is a fault.

mod containers;
mod native;
mod streams;

pub use containers::{HOLE, NEXT_FILE, PAST_4_GB, dicom, leica, ndpi, tiff};
pub use native::lossless;
pub use streams::{PICTURE_CODECS, jpeg, jpeg2000, picture};

/// The body of a target's program. Built without `cargo fuzz`, it replays the files that it is given.
#[macro_export]
macro_rules! target {
    ($name:ident) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|input: &[u8]| $crate::$name(input));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            let replay = |path| std::fs::read(path).map(|input| $crate::$name(&input));
            std::env::args_os().skip(1).try_for_each(replay)
        }
    };
}
