//! Lists what pip installed, from the records that it leaves.

use std::fs;
use std::path::Path;

use crate::{Group, pins};

/// An installed package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Package {
    /// The name that pip knows it by.
    pub name: String,
    /// The installed version.
    pub version: String,
    /// The size of all the files that pip installed, including any that a bundle has left out since.
    pub bytes: u64,
}

/// The group's main packages in `folder`, at whatever version is there.
pub(crate) fn list(group: Group, folder: &Path) -> Vec<Package> {
    let package = |entry: fs::DirEntry| {
        let file_name = entry.file_name();
        let (name, version) = file_name.to_str()?.strip_suffix(".dist-info")?.split_once('-')?;
        let name = name.to_lowercase().replace('_', "-");
        pins::of(group).find(|pin| pin.main && pin.name == name)?;
        let record = fs::read_to_string(entry.path().join("RECORD")).ok()?;
        let bytes = record.lines().filter_map(|row| row.rsplit(',').next()?.parse::<u64>().ok()).sum();
        Some(Package { name, version: version.to_owned(), bytes })
    };
    let mut packages: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(package).collect();
    packages.sort_by(|a, b| a.name.cmp(&b.name));
    packages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_come_from_the_record_and_support_packages_are_left_out() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["cucim_cu13-1.2.dist-info", "click-8.0.dist-info"] {
            fs::create_dir(folder.path().join(name)).unwrap();
            let record = "a.so,sha256=x,1000\r\n\"b,c.py\",sha256=y,24\r\nRECORD,,\r\n";
            fs::write(folder.path().join(name).join("RECORD"), record).unwrap();
        }
        let expected = Package { name: "cucim-cu13".into(), version: "1.2".into(), bytes: 1024 };
        assert_eq!(list(Group::Cucim, folder.path()), [expected]);
    }
}
