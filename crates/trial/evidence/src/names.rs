//! The names that enums have in files, tables and messages.

use std::fmt;

use crate::{
    Access, GateKind, GateStatus, Limit, Origin, Pace, PageCache, Role, Ruling, Standing, Status, Storage,
    Workload,
};

macro_rules! names {
    ($($name:ident { $($variant:ident = $text:literal),* })*) => {
        $(
            impl $name {
                /// Its name in `results.json`.
                pub const fn as_str(self) -> &'static str {
                    match self { $(Self::$variant => $text),* }
                }
            }

            impl fmt::Display for $name {
                fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                    f.pad(self.as_str())
                }
            }
        )*

        #[test]
        fn names_are_those_that_are_saved() {
            $($(assert_eq!(serde_json::to_value($name::$variant).unwrap(), $text);)*)*
        }
    };
}

names! {
    Role { Baseline = "baseline", Candidate = "candidate", Peer = "peer" }
    Workload {
        Decode = "decode", Tensor = "tensor", Viewer = "viewer", Tiles = "tiles", Infer = "infer", Train = "train",
        Fetch = "fetch"
    }
    PageCache { Warm = "warm", Cold = "cold" }
    Access { Random = "random", Contiguous = "contiguous", Shuffled = "shuffled", Whole = "whole" }
    Storage { Local = "local", Mounted = "mounted", Http = "http", S3 = "s3" }
    Status {
        Measured = "measured", WrongPixels = "wrong-pixels", OracleDisputed = "oracle-disputed",
        Unavailable = "unavailable", Failed = "failed"
    }
    GateKind {
        Oracle = "oracle", Geometry = "geometry", Pixels = "pixels", Outputs = "outputs", Refusal = "refusal",
        CpuOnly = "cpu-only", Traffic = "traffic", Allocation = "allocation", Memory = "memory"
    }
    GateStatus { Passed = "passed", Failed = "failed", Skipped = "skipped", Disputed = "disputed" }
    Limit { Storage = "storage", Decoding = "decoding", Model = "model" }
    Origin { Public = "public", Generated = "generated", User = "user" }
    Ruling { Accept = "accept", KeepCpu = "keep-cpu", Undecided = "undecided" }
    Standing { Held = "held", Failed = "failed", NotMeasured = "not-measured" }
    Pace { Faster = "faster", WithinNoise = "within-noise", Slower = "slower", Unknown = "unknown" }
}
