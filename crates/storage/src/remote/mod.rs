//! Objects on web servers and in buckets.
//!
//! Opening an object is one request, which brings its size, its version and its first bytes. Each later reply is
//! held against that version before its bytes are used, so pixels of two versions never mix.

mod bucket;
mod client;
mod credentials;
mod failure;
mod index_page;
mod reply;
mod retry;
mod socket;
mod transport;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use slidegate_core::{Backend, Error, ErrorKind, Result, Source, SourceId};
use ureq::http::{Request, Response};
use ureq::{Body, ResponseExt};

use self::bucket::Bucket;
use self::client::Redirects;
use self::credentials::Settings;
use self::failure::Failure;
use self::reply::Version;
use self::retry::Retries;
use crate::StorageOptions;
use crate::address::Address;
use crate::disk_cache::DiskCache;
use crate::header_cache::{HeaderCache, READ_AHEAD};

/// What one connection to a cloud's storage carries in a second, at the least.
const BYTES_A_SECOND: f64 = 20e6;

/// What an address leads to.
#[derive(Clone)]
pub(crate) enum Entry {
    Object(HeaderCache),
    Folder,
}

impl Entry {
    pub fn release(&self) {
        if let Self::Object(cache) = self {
            cache.release();
        }
    }
}

/// An address, and the way to it.
struct Target {
    address: Address,
    bucket: Option<Arc<Bucket>>,
    /// Tells its server or bucket from all others.
    server: String,
    retries: Retries,
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Target {
    fn new(address: &Address, options: &StorageOptions) -> Result<Self> {
        if address.host.is_empty() {
            return Err(Error::request("the address names no host and no bucket"));
        }
        let settings =
            address.cloud()?.map(|cloud| Settings::gather(cloud, &address.host, options)).transpose()?;
        let server = settings.as_ref().map_or_else(|| address.host.clone(), Settings::server);
        Ok(Self {
            address: address.clone(),
            bucket: settings.map(Bucket::shared).transpose()?,
            retries: Retries::new(&server, options.chosen_timeout()?),
            server,
        })
    }

    /// Asks for a range until `receive` is content with the reply.
    fn get<T>(
        &self,
        range: &Range<u64>,
        mut receive: impl FnMut(&mut Response<Body>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut send = |request: Request<()>, redirects| {
            let started = Instant::now();
            client::send(request, redirects, |reply| {
                self.retries.note_answer(started.elapsed());
                receive(reply)
            })
        };
        self.retries.run(|| match &self.bucket {
            Some(bucket) => bucket.get(&self.address.key, range, |request| send(request, Redirects::Refuse)),
            None => {
                let bytes = format!("bytes={}-{}", range.start, range.end - 1);
                let request = Request::get(self.address.for_request()).header("range", bytes).body(());
                send(request.map_err(ureq::Error::from)?, Redirects::Follow)
            }
        })
    }

    fn list(&self) -> Result<Vec<String>, Failure> {
        self.retries.run(|| match &self.bucket {
            Some(bucket) => bucket.list(&self.address.key),
            None => index_page::list(&self.address),
        })
    }

    /// The version and the first bytes, or `None` for a folder.
    fn first_bytes(&self) -> Result<Option<(Version, Vec<u8>)>, Failure> {
        if self.bucket.is_some() && self.address.ends_with_slash() {
            return self.list().map(|_| None);
        }
        let first = self.get(&(0..READ_AHEAD), |reply| {
            // A web server sends a folder's address on to the one with a closing slash.
            let is_page =
                client::header(reply.headers(), "content-type").is_some_and(|kind| kind.contains("html"));
            if is_page && !self.address.has_query() && reply.get_uri().path().ends_with('/') {
                return Ok(None);
            }
            let version = reply::check(reply, &(0..READ_AHEAD))?;
            let mut bytes = vec![0; version.size.min(READ_AHEAD) as usize];
            reply::read_body(reply, &mut [&mut bytes])?;
            Ok(Some((version, bytes)))
        });
        match first.as_ref().err().and_then(Failure::status) {
            // An empty object has no first byte.
            Some(416) => Ok(Some(Default::default())),
            Some(404) if self.bucket.is_some() => match self.list() {
                Ok(_) => Ok(None),
                Err(failure) if failure.status().is_none() => Err(failure),
                _ => first,
            },
            _ => first,
        }
    }

    fn explain(&self, failure: Failure) -> Error {
        let is_anonymous = self.bucket.as_ref().is_some_and(|bucket| bucket.is_anonymous);
        match failure.status() {
            Some(401 | 403) if is_anonymous => failure.into_error().context(
                "no credentials were found, and the instance service is asked only with SLIDEGATE_INSTANCE_CREDENTIALS=1",
            ),
            _ => failure.into_error(),
        }
    }
}

#[derive(Debug)]
struct Object {
    target: Target,
    version: Version,
    /// Set once a reply has shown another version.
    changed: OnceLock<Error>,
}

impl Object {
    fn changed(&self, what: &str) -> Error {
        let name = self.target.address.key.rsplit('/').next().unwrap_or_default();
        Error::new(ErrorKind::Changed, format!("the object {name} was {what} after the slide was opened"))
    }

    fn replaced(&self) -> Error {
        self.changed.get_or_init(|| self.changed("replaced")).clone()
    }
}

impl Backend for Object {
    fn read(&self, offset: u64, parts: &mut [&mut [u8]]) -> Result<()> {
        let range = offset..offset + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        if range.is_empty() {
            return Ok(());
        }
        let read = self.target.get(&range, |reply| match reply::check(reply, &range)? == self.version {
            true => reply::read_body(reply, parts),
            false => Err(self.replaced().into()),
        });
        read.map_err(|failure| match failure.status() {
            Some(416) => self.replaced(),
            Some(404 | 410) => self.changed("removed").context(failure),
            _ => self.target.explain(failure),
        })
    }

    fn check_unchanged(&self) -> Result<()> {
        self.changed.get().cloned().map_or(Ok(()), Err)
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn request_cost(&self) -> Option<u64> {
        Some((self.target.retries.latency().unwrap_or_default().as_secs_f64() * BYTES_A_SECOND) as u64)
    }
}

pub(crate) fn open(address: &Address, options: &StorageOptions) -> Result<Entry> {
    let target = Target::new(address, options)?;
    let Some((version, first_bytes)) = target.first_bytes().map_err(|failure| target.explain(failure))?
    else {
        return Ok(Entry::Folder);
    };
    let identity = format!("{} {} {version:?}", target.server, address.location());
    // Without a tag nothing tells that the content is what it was, so no cache may outlive this opening.
    let (size, has_tag) = (version.size, version.tag.is_some());
    let id = SourceId::of(&(&identity, (!has_tag).then(Instant::now)));
    let mut source = Source::new(Box::new(Object { target, version, changed: OnceLock::new() }), size, id);
    if let Some((folder, limit)) = options.chosen_disk_cache()?.filter(|_| has_tag) {
        source = DiskCache::around(source, &identity, &folder, limit)?;
    }
    HeaderCache::with_first_bytes(source, &first_bytes).map(Entry::Object)
}

/// A folder's entries, in order of name.
pub(crate) fn list(folder: &Address, options: &StorageOptions) -> Result<Vec<Address>> {
    let target = Target::new(folder, options)?;
    let mut names = target.list().map_err(|failure| target.explain(failure))?;
    names.sort();
    names.dedup();
    Ok(names.iter().map(|name| folder.join(name)).collect())
}
