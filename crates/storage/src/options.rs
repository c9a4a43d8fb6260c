//! How servers and buckets are reached.

use std::collections::BTreeMap;
use std::env;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use slidegate_core::{Error, Result};

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
const USUAL_CACHE_BYTES: u64 = 10 << 30;

/// The settings for slides at addresses. What is not set here is taken from the environment.
#[derive(Clone, Default)]
pub struct StorageOptions {
    pub(crate) cloud: BTreeMap<String, String>,
    instance_credentials: Option<bool>,
    timeout: Option<Duration>,
    disk_cache: Option<PathBuf>,
    disk_cache_bytes: Option<u64>,
}

impl fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StorageOptions")
            .field("cloud", &self.cloud.keys())
            .field("instance_credentials", &self.instance_credentials)
            .field("timeout", &self.timeout)
            .field("disk_cache", &self.disk_cache)
            .field("disk_cache_bytes", &self.disk_cache_bytes)
            .finish()
    }
}

fn variable<T: FromStr>(name: &str, wanted: &str) -> Result<Option<T>> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let parsed = value.to_str().and_then(|text| text.parse().ok());
    parsed.map(Some).ok_or_else(|| Error::request(format!("{name} must be {wanted}, not {value:?}")))
}

impl StorageOptions {
    /// One setting of a cloud, under the name of its environment variable in either case, such as
    /// `aws_endpoint_url`, `aws_access_key_id` or `azure_storage_sas_token`.
    #[must_use]
    pub fn cloud(mut self, name: &str, value: impl Into<String>) -> Self {
        self.cloud.insert(name.to_ascii_lowercase(), value.into());
        self
    }

    /// Whether to ask the cloud's instance service when there are no other credentials. Otherwise, which is the
    /// default, requests are anonymous. `SLIDEGATE_INSTANCE_CREDENTIALS=1` does the same.
    #[must_use]
    pub fn instance_credentials(self, ask: bool) -> Self {
        Self { instance_credentials: Some(ask), ..self }
    }

    /// How long a request goes on being tried. The default is `SLIDEGATE_STORAGE_TIMEOUT` seconds, or 30.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Keeps what is fetched in this folder, which processes may share. The default is `SLIDEGATE_DISK_CACHE`, or none.
    #[must_use]
    pub fn disk_cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { disk_cache: Some(folder.into()), ..self }
    }

    /// The most that the disk cache holds. The default is `SLIDEGATE_DISK_CACHE_BYTES`, or 10 GiB.
    #[must_use]
    pub fn disk_cache_bytes(self, bytes: u64) -> Self {
        Self { disk_cache_bytes: Some(bytes), ..self }
    }

    pub(crate) fn asks_instance_service(&self) -> Result<bool> {
        let stated = variable::<u8>("SLIDEGATE_INSTANCE_CREDENTIALS", "0 or 1")?;
        Ok(self.instance_credentials.unwrap_or(stated.is_some_and(|ask| ask > 0)))
    }

    pub(crate) fn chosen_timeout(&self) -> Result<Duration> {
        let seconds = variable("SLIDEGATE_STORAGE_TIMEOUT", "a whole number of seconds")?;
        match self.timeout.or(seconds.map(Duration::from_secs)).unwrap_or(USUAL_TIMEOUT) {
            Duration::ZERO => Err(Error::request("the storage timeout must be more than 0")),
            timeout => Ok(timeout),
        }
    }

    /// The cache's folder and its limit, if there is to be one.
    pub(crate) fn chosen_disk_cache(&self) -> Result<Option<(PathBuf, u64)>> {
        let folder = self.disk_cache.clone().or(variable("SLIDEGATE_DISK_CACHE", "a folder")?);
        let bytes = self.disk_cache_bytes.or(variable("SLIDEGATE_DISK_CACHE_BYTES", "a number of bytes")?);
        Ok(folder.map(|folder| (folder, bytes.unwrap_or(USUAL_CACHE_BYTES))))
    }
}
