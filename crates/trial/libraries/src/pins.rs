//! Reads `pins.txt`, and chooses the rows for one interpreter and driver.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use crate::Group;

/// One row of the table.
pub(crate) struct Pin {
    pub group: Group,
    pub name: &'static str,
    pub version: &'static str,
    /// Minor versions of Python 3.
    python: Option<RangeInclusive<u32>>,
    cuda: Option<u32>,
    pub main: bool,
}

fn parse(row: &'static str) -> Option<Pin> {
    let [group, name, version, python, cuda, role] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    let python = match python {
        "-" => None,
        _ => {
            let oldest = python.strip_prefix("3.")?.trim_end_matches('+').parse().ok()?;
            Some(oldest..=if python.ends_with('+') { u32::MAX } else { oldest })
        }
    };
    let cuda = if cuda == "-" { None } else { Some(cuda.parse().ok()?) };
    Some(Pin { group: group.parse().ok()?, name, version, python, cuda, main: role == "main" })
}

pub(crate) fn all() -> impl Iterator<Item = Pin> {
    let rows = include_str!("../pins.txt").lines().filter(|row| !row.is_empty() && !row.starts_with('#'));
    rows.map(|row| parse(row).unwrap_or_else(|| panic!("pins.txt has a malformed row: {row}")))
}

pub(crate) fn of(group: Group) -> impl Iterator<Item = Pin> {
    all().filter(move |pin| pin.group == group)
}

/// Whether Python imports the group, which ties it to one version of the interpreter.
pub(crate) fn is_imported(group: Group) -> bool {
    of(group).any(|pin| pin.python.is_some())
}

/// The group's wheels as a pip requirements file. `python` is the minor version, for groups that are imported.
pub(crate) fn requirements(group: Group, python: Option<u32>, cuda_major: u32) -> Result<String> {
    if cuda_major < 12 && of(group).any(|pin| pin.cuda.is_some()) {
        bail!("{group} needs a driver for CUDA 12 or later, and this one is for CUDA {cuda_major}");
    }
    let wheels: String = of(group)
        .filter(|pin| pin.cuda.is_none_or(|cuda| cuda == cuda_major.min(13)))
        .filter(|pin| pin.python.as_ref().zip(python).is_none_or(|(range, minor)| range.contains(&minor)))
        .map(|pin| format!("{}=={}\n", pin.name, pin.version))
        .collect();
    match (python, of(group).filter_map(|pin| Some(*pin.python?.start())).min()) {
        (Some(minor), Some(oldest)) if minor < oldest => {
            bail!(
                "{group} needs Python 3.{oldest} or later, not 3.{minor}; SLIDEGATE_PYTHON chooses the interpreter"
            )
        }
        (Some(minor), _) => Ok(format!("# Python 3.{minor}\n{wheels}")),
        (None, _) => Ok(wheels),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_supported_machine_gets_one_version_of_each_package() {
        for &group in Group::ALL {
            for (minor, cuda) in (11..=14).flat_map(|minor| [(minor, 12), (minor, 13)]) {
                let text = requirements(group, is_imported(group).then_some(minor), cuda).unwrap();
                let names: Vec<_> = text.lines().filter_map(|line| Some(line.split_once("==")?.0)).collect();
                assert!(!names.is_empty(), "{group}");
                assert_eq!(names.len(), names.iter().collect::<HashSet<_>>().len(), "{text}");
                assert!(!text.contains(if cuda == 12 { "-cu13" } else { "codec-cu12" }), "{text}");
            }
        }
    }

    #[test]
    fn a_newer_driver_takes_the_newest_build() {
        assert!(requirements(Group::NvImageCodec, None, 14).unwrap().contains("nvidia-nvimgcodec-cu13=="));
    }

    #[test]
    fn an_old_driver_or_interpreter_is_named() {
        let driver = requirements(Group::Cupti, None, 11).unwrap_err().to_string();
        assert_eq!(driver, "cupti needs a driver for CUDA 12 or later, and this one is for CUDA 11");
        let python = requirements(Group::Cucim, Some(10), 13).unwrap_err().to_string();
        assert!(python.starts_with("cucim needs Python 3.11 or later, not 3.10"), "{python}");
        assert!(requirements(Group::Oracles, Some(10), 11).unwrap().contains("tifffile=="));
    }
}
