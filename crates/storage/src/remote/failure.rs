//! Why one try of a request failed, in words that hold no secret.
//!
//! The messages of servers and libraries quote addresses, key identifiers and signatures, so none is passed on.

use std::{fmt, io};

use slidegate_core::{Cause, Error, ErrorClass, ErrorKind};
use ureq::http::StatusCode;

#[derive(Clone, Debug)]
pub(crate) enum Failure {
    /// The server answered with an error.
    Refused {
        status: StatusCode,
        /// A bucket's one word for the error, such as `NoSuchBucket`.
        code: Option<String>,
        /// Where S3 says that the bucket is.
        region: Option<String>,
    },
    /// There was no whole and sound reply, and another try may get one.
    Broken(String),
    /// Another try would end the same way.
    Final(Error),
}

impl Failure {
    pub fn system(message: impl fmt::Display) -> Self {
        Self::Final(Error::new(ErrorKind::Io, message))
    }

    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(status.as_u16()),
            _ => None,
        }
    }

    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Broken(_)) || matches!(self.status(), Some(408 | 429 | 500 | 502..))
    }

    /// A missing or forbidden object has the class and the cause of such a file.
    pub fn into_error(self) -> Error {
        let io = |what: &str| Error::new(ErrorKind::Io, format!("{what}: {self}"));
        match self.status() {
            Some(404 | 410) => io("there is no such object")
                .with_class(ErrorClass::Caller)
                .with_cause(Cause::Os(libc::ENOENT)),
            Some(401 | 403) => {
                io("access is denied, so the credentials or the signature are missing, wrong or expired")
                    .with_cause(Cause::Os(libc::EACCES))
            }
            _ => match self {
                Self::Final(error) => error,
                other => Error::new(ErrorKind::Io, other),
            },
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused { status, code: Some(code), .. } => {
                write!(f, "the server answered {status} ({code})")
            }
            Self::Refused { status, .. } => write!(f, "the server answered {status}"),
            Self::Broken(why) => f.write_str(why),
            Self::Final(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Failure {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        ureq::Error::from(cause).into()
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error as Ureq;
        if let Err(interrupted) = slidegate_core::Interrupt::check_watched() {
            return Self::Final(interrupted);
        }
        let broken = |why: &str| Self::Broken(why.to_owned());
        match error {
            Ureq::Timeout(_) => broken("the server did not answer in time"),
            Ureq::Io(cause) => match cause.kind() {
                io::ErrorKind::UnexpectedEof => broken("the reply was cut short"),
                // That is how rustls reports a certificate that it does not trust.
                io::ErrorKind::InvalidData => Self::system(format!("the secure connection failed: {cause}")),
                _ => Self::Broken(format!("the connection failed: {cause}")),
            },
            Ureq::Rustls(cause) => Self::system(format!("the secure connection failed: {cause}")),
            Ureq::Http(_) | Ureq::BadUri(_) | Ureq::Tls(_) => {
                Error::request("it is not a valid address").into()
            }
            Ureq::TooManyRedirects | Ureq::RedirectFailed => {
                Self::system("the server's redirects lead nowhere")
            }
            Ureq::ConnectProxyFailed(_) => broken("the proxy did not connect to the server"),
            Ureq::BodyExceedsLimit(_) => Self::system("the server's reply is too long"),
            _ => broken("the server's reply is not valid HTTP"),
        }
    }
}
