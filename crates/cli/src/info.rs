//! `slidegate info`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use slidegate::{Reader, Selection, SlideInfo};

use crate::Choice;
use crate::terminal::{one_line, say};

#[derive(Args)]
pub struct Info {
    /// A slide file or a folder of DICOM files: a path, or an http, https, s3, gs or az address
    slide: PathBuf,
    /// Print JSON, with the vendor's properties, which can identify a patient
    #[arg(long)]
    json: bool,
    /// The OME series or scanned region, from 0, largest first
    #[arg(long, default_value_t = 0)]
    series: u32,
    #[command(flatten)]
    choice: Choice,
}

fn describe(info: &SlideInfo, selection: &Selection) -> Vec<(&'static str, String)> {
    let mut rows = vec![("format", info.format.clone())];
    rows.extend(selection.codec.map(|codec| ("codec", codec.to_string())));
    for (index, level) in info.levels.iter().enumerate() {
        let tile = level.tile.map(|tile| format!(", tiles of {tile}")).unwrap_or_default();
        rows.push(("level", format!("{index}: {}, downsample {:.4}{tile}", level.size(), level.downsample)));
    }
    rows.push(("mpp", info.mpp.map_or("unknown".to_owned(), |mpp| format!("{} x {}", mpp.x, mpp.y))));
    rows.push((
        "associated",
        if info.associated.is_empty() { "none".to_owned() } else { info.associated.join(", ") },
    ));
    rows.extend(info.orientation.map(|cosines| ("orientation", format!("{cosines:?}"))));
    if info.focal_planes * info.optical_paths > 1 {
        rows.push((
            "planes",
            format!("{} focal planes, {} optical paths", info.focal_planes, info.optical_paths),
        ));
    }
    let decoder = selection.decoder.map(|decoder| format!(" with {decoder}")).unwrap_or_default();
    let memory = selection
        .host_only
        .as_ref()
        .map(|why| format!(", into ordinary host memory ({why})"))
        .unwrap_or_default();
    rows.push(("route", format!("{}{decoder}{memory}", selection.route)));
    rows.extend(
        selection
            .rejected
            .iter()
            .map(|rejection| ("rejected", format!("{}: {}", rejection.candidate(), rejection.reason))),
    );
    rows.extend(selection.versions.iter().map(|(name, version)| ("using", format!("{name} {version}"))));
    rows.extend(info.warnings.iter().map(|warning| ("warning", warning.clone())));
    rows
}

impl Info {
    pub fn run(self) -> Result<()> {
        let slide = crate::setup::open(
            &Reader::new(self.choice.options().gpu(0)),
            &self.slide,
            self.series,
            slidegate::Plane::default(),
        )?;
        let (info, selection) = (slide.info(), slide.selection(0)?);
        if self.json {
            let mut json = serde_json::to_value(info)?;
            json["route"] = serde_json::to_value(selection)?;
            say(format!("{json:#}"));
        } else {
            describe(info, selection)
                .iter()
                .for_each(|(name, value)| say(format!("{name:12}{}", one_line(value))));
        }
        Ok(())
    }
}
