//! Stream headers, the colour decision and the CPU tile decoders.
