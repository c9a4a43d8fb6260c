//! Our own decoders against the CPU's, on the simulated device or a real one: see `rig`.

mod checker;
mod intervals;
mod jpeg;
mod jpeg2000;
mod lossless;
mod rig;
