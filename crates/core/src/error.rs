//! One error type for every reader crate: a kind and a class to branch on, and a message that names the cause.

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
    /// A file of the slide was written to or replaced after it was opened, or cannot be found again.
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
    /// The caller stopped the work before it was done.
    Interrupted,
}

/// Whose fault an error is, which tells what can be done about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorClass {
    /// The slide is damaged, or of a kind that cannot be read. Every process meets the same error at the same
    /// place, so only these errors may be remembered, skipped or turned into warnings.
    Data,
    /// Storage, memory, a library or the GPU failed. It says nothing of the slide, and may not happen again.
    System,
    /// The caller asked for something that does not exist or cannot be done.
    Caller,
}

impl ErrorKind {
    /// The class of an error of this kind, unless the error says otherwise.
    fn usual_class(self) -> ErrorClass {
        match self {
            Self::Malformed | Self::Unsupported | Self::Limit => ErrorClass::Data,
            Self::ContainerUnsupported | Self::CodecUnsupported => ErrorClass::Data,
            Self::Request | Self::RuledOut | Self::Interrupted => ErrorClass::Caller,
            Self::Io | Self::Changed | Self::OutOfMemory => ErrorClass::System,
            Self::LibraryMissing | Self::LibraryVersion => ErrorClass::System,
            Self::NoDriver | Self::DriverTooOld | Self::NoDevice => ErrorClass::System,
            Self::ProbeFailed | Self::OutOfDeviceMemory | Self::Device => ErrorClass::System,
        }
    }
}

/// The cause of an error, where a caller can word a better remedy than the message has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A system call failed with this `errno`.
    Os(i32),
    /// A call of the CUDA driver failed with this `CUresult`.
    Cuda(u32),
    /// OpenSlide is not installed.
    NoOpenSlide,
    /// nvImageCodec is not installed.
    NoNvImageCodec,
}

/// A failure, with the steps that led to it in its message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Set only where it is not the kind's usual class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    class: Option<ErrorClass>,
    #[serde(skip)]
    cause: Option<Cause>,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), class: None, cause: None }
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

    /// An [`ErrorKind::Io`] error met during `step`. A path that leads nowhere is the caller's mistake, and
    /// anything else is the system's failure.
    pub fn io(step: impl Display, cause: std::io::Error) -> Self {
        use std::io::ErrorKind::{InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound};
        let mut error = Self::new(ErrorKind::Io, format!("{step}: {cause}"));
        error.cause = cause.raw_os_error().map(Cause::Os);
        match cause.kind() {
            NotFound | NotADirectory | IsADirectory | InvalidFilename | InvalidInput => {
                error.with_class(ErrorClass::Caller)
            }
            std::io::ErrorKind::OutOfMemory => Self { kind: ErrorKind::OutOfMemory, ..error },
            _ => error,
        }
    }

    /// The same error in another class, such as a limit that a request broke and not a file.
    #[must_use]
    pub fn with_class(self, class: ErrorClass) -> Self {
        Self { class: (class != self.kind.usual_class()).then_some(class), ..self }
    }

    /// The same error for a request that a file's own numbers made, and for which no caller is to blame.
    #[must_use]
    pub fn caused_by_file(self) -> Self {
        if self.class() == ErrorClass::Caller { self.with_class(ErrorClass::Data) } else { self }
    }

    /// The same error, with its cause.
    #[must_use]
    pub fn with_cause(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }

    /// The same error, with the step or place where it happened in front.
    #[must_use]
    pub fn context(self, step: impl Display) -> Self {
        Self { message: format!("{step}: {}", self.message), ..self }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whose fault it is.
    pub fn class(&self) -> ErrorClass {
        self.class.unwrap_or(self.kind.usual_class())
    }

    /// Whether the slide itself is at fault. No other error may be remembered, skipped or made a warning.
    pub fn is_bad_data(&self) -> bool {
        self.class() == ErrorClass::Data
    }

    /// The cause, where it is one of those that [`Cause`] lists.
    pub fn known_cause(&self) -> Option<Cause> {
        self.cause
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
