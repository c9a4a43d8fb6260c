//! One error type for every reader crate: a kind to branch on, and a message that names the cause.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// The result of anything that can fail with an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, coarsely enough to act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The operating system refused to open or read a file.
    Io,
    /// The file breaks the rules of its format, or is truncated.
    Malformed,
    /// The file is valid, but uses something that slidegate does not read.
    Unsupported,
    /// A size is past one of the stated limits.
    Limit,
    /// A file of the slide was written to, replaced, renamed or removed after it was opened.
    Changed,
    /// The system refused the host memory that was needed.
    OutOfMemory,
    /// The caller asked for something impossible, such as a level that does not exist.
    Request,
    /// The route does not read this kind of container.
    ContainerUnsupported,
    /// The route or its decoder does not decode this codec.
    CodecUnsupported,
    /// No NVIDIA driver is installed.
    NoDriver,
    /// The NVIDIA driver is older than the kernels or the decoder need.
    DriverTooOld,
    /// The driver has no such GPU, or the GPU is too old.
    NoDevice,
    /// A library that is loaded at run time was not found.
    LibraryMissing,
    /// A library that is loaded at run time has a version that slidegate is not bound to.
    LibraryVersion,
    /// The route decoded its probe tile to the wrong pixels, or not at all.
    ProbeFailed,
    /// The GPU has too little free memory.
    OutOfDeviceMemory,
    /// A policy, or the evidence of trials, speaks against the route.
    RuledOut,
    /// Any other failure of the driver or of a GPU library.
    Device,
}

/// A failure, with the steps that led to it in its message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// An [`ErrorKind::Malformed`] error.
    pub fn malformed(message: impl Display) -> Self {
        Self::new(ErrorKind::Malformed, message)
    }

    /// An [`ErrorKind::Unsupported`] error; `what` names the unsupported trait.
    pub fn unsupported(what: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, format!("unsupported: {what}"))
    }

    /// An [`ErrorKind::Request`] error.
    pub fn request(message: impl Display) -> Self {
        Self::new(ErrorKind::Request, message)
    }

    /// An [`ErrorKind::Io`] error met during `step`.
    pub fn io(step: impl Display, cause: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, format!("{step}: {cause}"))
    }

    /// The same error, with the step or place where it happened in front.
    #[must_use]
    pub fn context(self, step: impl Display) -> Self {
        Self { kind: self.kind, message: format!("{step}: {}", self.message) }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
