//! A bucket of S3, Google Cloud Storage or Azure. `object_store` gets its tokens, lists it and signs its requests.
//!
//! It does so on the calling thread, through our client, so there is no runtime to lose in a `fork`. A request for
//! a range is handed back once it is signed, and is then sent and checked as any web server's is.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectStore};
use parking_lot::Mutex;
use slidegate_core::{Error, Result};
use ureq::http::{Request, StatusCode};

use super::credentials::Settings;
use super::failure::Failure;
use super::transport::{HandBack, failure_behind};

fn parse_key(key: &str) -> Result<Key> {
    Key::parse(key).map_err(|_| Error::request("a key cannot hold `//`, `.`, `..` or a control character"))
}

pub(super) struct Bucket {
    pub is_anonymous: bool,
    /// The settings change when S3 names another region.
    client: Mutex<(Settings, Arc<dyn ObjectStore>)>,
}

impl Bucket {
    /// The slides of a bucket share one client, and so its token.
    pub fn shared(settings: Settings) -> Result<Arc<Self>> {
        static BUCKETS: LazyLock<Mutex<HashMap<Settings, Arc<Bucket>>>> = LazyLock::new(Mutex::default);
        let mut buckets = BUCKETS.lock();
        if let Some(bucket) = buckets.get(&settings) {
            return Ok(bucket.clone());
        }
        let client = Mutex::new((settings.clone(), settings.client()?));
        let bucket = Arc::new(Self { is_anonymous: settings.is_anonymous(), client });
        buckets.insert(settings, bucket.clone());
        Ok(bucket)
    }

    /// Runs `request`, and once more if the answer was that the bucket is in another region.
    fn in_its_region<T>(
        &self,
        mut request: impl FnMut(&dyn ObjectStore) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let used = self.client.lock().1.clone();
        let answer = request(&*used);
        let Err(Failure::Refused { region: Some(region), .. }) = &answer else { return answer };
        let mut client = self.client.lock();
        if let Some(moved) = client.0.in_region(region) {
            *client = (moved.clone(), moved.client()?);
        }
        let now = client.1.clone();
        drop(client);
        if Arc::ptr_eq(&now, &used) { answer } else { request(&*now) }
    }

    /// Gives `send` a signed request for a range of an object.
    pub fn get<T>(
        &self,
        key: &str,
        range: &Range<u64>,
        mut send: impl FnMut(Request<()>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let key = parse_key(key)?;
        self.in_its_region(|client| {
            let (signed, mut options) =
                (HandBack::default(), GetOptions::new().with_range(Some(range.clone())));
            options.extensions.insert(signed.clone());
            let error = pollster::block_on(client.get_opts(&key, options)).err();
            if let Some(request) = signed.0.lock().take() {
                return send(request);
            }
            Err(match error.as_ref().and_then(failure_behind) {
                Some(Failure::Final(error)) => error.context("getting credentials").into(),
                Some(failure) if failure.may_pass() => {
                    Failure::Broken(format!("getting credentials: {failure}"))
                }
                Some(failure) => Failure::system(format!("getting credentials: {failure}")),
                None => Failure::system(
                    "the request cannot be signed: the credentials or the endpoint are not valid",
                ),
            })
        })
    }

    /// The names of the objects under a prefix. Those of deeper prefixes end with a slash.
    pub fn list(&self, prefix: &str) -> Result<Vec<String>, Failure> {
        let prefix = parse_key(prefix)?;
        let listed = self.in_its_region(|client| {
            pollster::block_on(client.list_with_delimiter(Some(&prefix))).map_err(|error| {
                failure_behind(&error)
                    .unwrap_or_else(|| Failure::system("the bucket's listing cannot be read"))
            })
        })?;
        // Consoles mark a folder with an empty object that is named as the prefix is.
        let objects = listed.objects.iter().filter(|object| object.location != prefix);
        let objects = objects.filter_map(|object| object.location.filename().map(str::to_owned));
        let folders =
            listed.common_prefixes.iter().filter_map(|folder| Some(format!("{}/", folder.filename()?)));
        let names: Vec<_> = objects.chain(folders).collect();
        if names.is_empty() {
            // A prefix exists only while something is under it.
            return Err(Failure::Refused { status: StatusCode::NOT_FOUND, code: None, region: None });
        }
        Ok(names)
    }
}
