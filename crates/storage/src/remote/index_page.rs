//! Reads a folder's entries from the index page that a web server makes for it.

use slidegate_core::{Error, ErrorKind};
use ureq::http::Request;

use super::client::{self, LONGEST_DOCUMENT, Redirects};
use super::failure::Failure;
use crate::address::Address;

/// The names, as an address has them, that `page` links to in the folder at the absolute path `folder`.
fn entries(page: &str, folder: &str) -> Vec<String> {
    let links = page.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next());
    let names = links.map(|link| link.strip_prefix(folder).or(link.strip_prefix("./")).unwrap_or(link));
    let is_entry = |name: &&str| {
        let name = name.strip_suffix('/').unwrap_or(name);
        !matches!(name, "" | "." | "..") && !name.contains(['/', '?', '#', ':'])
    };
    names.filter(is_entry).map(|name| name.replace("&amp;", "&")).collect()
}

/// Those of folders end with a slash.
pub(super) fn list(folder: &Address) -> Result<Vec<String>, Failure> {
    let folder = folder.join("");
    let request = Request::get(folder.for_request()).body(()).map_err(ureq::Error::from)?;
    let read = client::send(request, Redirects::Follow, |reply| {
        Ok(reply.body_mut().with_config().limit(LONGEST_DOCUMENT).lossy_utf8(true).read_to_vec()?)
    });
    let no_index = |why: String| {
        Error::new(ErrorKind::Unsupported, format!("the server does not list the folder: {why}")).into()
    };
    match read.map(|page| entries(&String::from_utf8_lossy(&page), &format!("/{}", folder.key))) {
        Ok(names) if names.is_empty() => Err(no_index("its page links to no file".to_owned())),
        Err(failure) if matches!(failure.status(), Some(400..=405)) => Err(no_index(failure.to_string())),
        listed => listed,
    }
}

#[test]
fn only_links_to_the_folders_own_entries_count() {
    let page = r##"<a href="../">up</a> <a href="?C=N;O=D">Name</a> <a href="a%20b.dcm">a b.dcm</a>
        <a href="./c&amp;d"> <a href="/series/e.dcm"> <a href="more/"> <a href="/other/f.dcm">
        <a href="https://elsewhere/g.dcm"> <a href="#top">"##;
    assert_eq!(entries(page, "/series/"), ["a%20b.dcm", "c&d", "e.dcm", "more/"]);
}
