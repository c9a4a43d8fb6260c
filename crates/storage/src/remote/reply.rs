//! Checks that a reply holds the range that was asked for, and reads it.

use std::io::Read;
use std::ops::Range;

use ureq::Body;
use ureq::http::{Response, StatusCode};

use super::client::header;
use super::failure::Failure;

/// What tells one content of an object from another. Every reply states it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Version {
    pub size: u64,
    /// The ETag, or else the time of the last change.
    pub tag: Option<String>,
}

/// Parses `bytes FIRST-LAST/SIZE`.
fn content_range(value: &str) -> Option<(Range<u64>, u64)> {
    let (range, size) = value.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()?))
}

/// The version of the object, of which the reply holds all that it has of `wanted`.
pub(super) fn check(reply: &Response<Body>, wanted: &Range<u64>) -> Result<Version, Failure> {
    let headers = reply.headers();
    let length = header(headers, "content-length").and_then(|length| length.parse().ok());
    let size = match (reply.status(), length) {
        (StatusCode::PARTIAL_CONTENT, _) => match header(headers, "content-range").and_then(content_range) {
            Some((sent, size)) if sent == (wanted.start..wanted.end.min(size)) => size,
            Some((sent, _)) => {
                return Err(Failure::Broken(format!(
                    "the server sent bytes {sent:?} in place of {wanted:?}"
                )));
            }
            None => {
                return Err(Failure::system("the server does not say which range it sends, of what size"));
            }
        },
        (StatusCode::OK, Some(size)) if wanted.start == 0 && size <= wanted.end => size,
        _ => {
            return Err(Failure::system(
                "the server ignores range requests, and would send the whole file for each tile: copy the file \
                 to a disk, or serve it with support for ranges",
            ));
        }
    };
    let tag = header(headers, "etag").or(header(headers, "last-modified"));
    // Caches on the way can mark a tag as weak, some of the time.
    Ok(Version { size, tag: tag.map(|tag| tag.trim_start_matches("W/").to_owned()) })
}

/// Fills `parts` with the whole body.
pub(super) fn read_body(reply: &mut Response<Body>, parts: &mut [&mut [u8]]) -> Result<(), Failure> {
    let mut body = reply.body_mut().as_reader();
    for part in parts {
        body.read_exact(part)?;
    }
    // Reaching the end is also what frees the connection for the next request.
    match body.read(&mut [0])? {
        0 => Ok(()),
        _ => Err(Failure::Broken("the reply is longer than the range that it claims to hold".to_owned())),
    }
}
