//! Tells addresses from paths, and keeps their secrets apart from the name that messages use.

use std::fmt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use slidegate_core::{Error, Result};

/// What people leave in an address that they paste, and a request cannot hold.
const NOT_IN_A_REQUEST: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// The parameters with which S3, Google Cloud Storage, CloudFront and Azure sign an address.
const SIGNING_PREFIXES: [&str; 2] = ["x-amz-", "x-goog-"];
const SIGNING_PARAMETERS: &str = "awsaccesskeyid expires googleaccessid key-pair-id policy signature \
                                  se si sig sip ske skoid sks skt sktid skv sp spr sr srt ss st sv";

/// A service with buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cloud {
    S3,
    Google,
    Azure,
}

/// A web or bucket address. It is shown without its user, password and query.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Address {
    scheme: String,
    /// The user and password.
    login: Option<String>,
    /// The host and port, or the bucket.
    pub host: String,
    /// What follows the slash after the host.
    pub key: String,
    query: Option<String>,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.scheme, self.host, self.key)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Splits off the user and password. People paste secret keys that hold a slash, which shows as a port that is no number.
fn split_login(rest: &str) -> (Option<&str>, &str) {
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let port = authority.rsplit_once(':').map(|(_, port)| port).filter(|port| !port.ends_with(']'));
    let has_false_port = port.is_some_and(|port| port.parse::<u16>().is_err());
    match authority.rfind('@').or_else(|| rest.find('@').filter(|_| has_false_port)) {
        Some(at) => (Some(&rest[..at]), &rest[at + 1..]),
        None => (None, rest),
    }
}

impl Address {
    /// `None` for a path of the file system.
    pub fn parse(path: &Path) -> Option<Self> {
        let text = path.to_string_lossy();
        let (scheme, rest) = text.trim_start().split_once(":/")?;
        let scheme = scheme.to_ascii_lowercase();
        // Libraries for paths fold the two slashes into one.
        let is_known = matches!(&*scheme, "http" | "https" | "s3" | "gs" | "az");
        let is_scheme = scheme.len() > 1 && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let rest = rest.strip_prefix('/').filter(|_| is_scheme).or(is_known.then_some(rest))?;
        let (login, mut rest) = split_login(rest);
        if scheme.starts_with("http") {
            rest = rest.split('#').next().unwrap_or_default().trim_end();
        }
        let (rest, query) = rest.split_once('?').map_or((rest, None), |(rest, query)| (rest, Some(query)));
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, query) = (login.map(str::to_owned), query.map(str::to_owned));
        Some(Self { scheme, login, host: host.to_owned(), key: key.to_owned(), query })
    }

    /// The service whose bucket it is in, or `None` for a web address.
    pub fn cloud(&self) -> Result<Option<Cloud>> {
        let cloud = match &*self.scheme {
            "http" | "https" => return Ok(None),
            "s3" => Cloud::S3,
            "gs" => Cloud::Google,
            "az" => Cloud::Azure,
            other => {
                return Err(Error::request(format!(
                    "{other}:// is not read: give a path, or an http, https, s3, gs or az address"
                )));
            }
        };
        if self.login.is_some() || self.query.is_some() {
            return Err(Error::request(
                "a bucket's address takes no login and no query: give credentials in the storage settings",
            ));
        }
        Ok(Some(cloud))
    }

    pub fn name(&self) -> PathBuf {
        self.to_string().into()
    }

    pub fn name_with_login(&self) -> PathBuf {
        let login = self.login.as_ref().map(|login| format!("{login}@")).unwrap_or_default();
        format!("{}://{login}{}/{}", self.scheme, self.host, self.key).into()
    }

    pub fn has_query(&self) -> bool {
        self.query.is_some()
    }

    pub fn ends_with_slash(&self) -> bool {
        self.key.is_empty() || self.key.ends_with('/')
    }

    /// The entry `name` of this folder. With no name, the folder itself with its closing slash.
    pub fn join(&self, name: &str) -> Self {
        let slash = if self.ends_with_slash() { "" } else { "/" };
        Self { key: format!("{}{slash}{name}", self.key), ..self.clone() }
    }

    /// The same address with those secrets of `given` that hold for it. A signature is for one object, and a
    /// login is for one server.
    pub fn with_secrets_of(self, given: &Self) -> Self {
        match (self.scheme == given.scheme && self.host == given.host, self.key == given.key) {
            (true, true) => given.clone(),
            (true, false) => Self { login: given.login.clone(), ..self },
            (false, _) => self,
        }
    }

    /// The whole address, secrets included, as a request needs it.
    pub fn for_request(&self) -> String {
        let query = self.query.as_ref().map(|query| format!("?{query}")).unwrap_or_default();
        let whole = format!("{}{query}", self.name_with_login().display());
        utf8_percent_encode(&whole, NOT_IN_A_REQUEST).to_string()
    }

    /// What tells this object from others, and stays the same when its address is signed anew. It may hold a secret.
    pub fn location(&self) -> String {
        let chooses_object = |parameter: &&str| {
            let name = parameter.split('=').next().unwrap_or_default().to_ascii_lowercase();
            !SIGNING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && !SIGNING_PARAMETERS.split(' ').any(|signing| signing == name)
        };
        let parameters: Vec<_> =
            self.query.iter().flat_map(|query| query.split('&')).filter(chooses_object).collect();
        let user = self.login.as_ref().and_then(|login| login.split(':').next()).unwrap_or_default();
        format!("{user}@{self}?{}", parameters.join("&"))
    }
}

/// Whether `path` is an address such as `https://…` or `s3://…`, and not a path of the file system.
pub fn is_address(path: &Path) -> bool {
    Address::parse(path).is_some()
}

/// What may be shown of `path`. An address loses its user, password and query, which is where signatures are.
pub fn without_secrets(path: &Path) -> PathBuf {
    Address::parse(path).map_or_else(|| path.to_owned(), |address| address.name())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_without_secrets_and_a_path_as_it_is() {
        for (given, shown) in [
            ("https://host/a.svs?X-Amz-Signature=SECRET", "https://host/a.svs"),
            ("HTTPS:/host/a.svs?sig=SECRET", "https://host/a.svs"),
            ("https://me:SECRET@host:8443/a@b.svs#SECRET", "https://host:8443/a@b.svs"),
            ("http://[::1]/a@b.svs", "http://[::1]/a@b.svs"),
            ("s3://KEY:SEC/RET@bucket/a #1.svs", "s3://bucket/a #1.svs"),
            ("ftp://me:SECRET@host/a.svs", "ftp://host/a.svs"),
            ("/data/http://a?.svs", "/data/http://a?.svs"),
            ("run:/a?.svs", "run:/a?.svs"),
        ] {
            assert_eq!(without_secrets(given.as_ref()).to_str(), Some(shown));
        }
    }

    #[test]
    fn a_location_keeps_the_parameters_that_choose_the_object() {
        let location = |address: &str| Address::parse(address.as_ref()).unwrap().location();
        assert_eq!(location("https://h/a?X-Amz-Date=1&v=2&sig=x"), location("https://h/a?X-Amz-Date=2&v=2"));
        assert_ne!(location("https://h/get?id=1"), location("https://h/get?id=2"));
    }
}
