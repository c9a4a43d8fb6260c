//! Finding the marked blocks of an ADR, and leaving every other byte of it alone.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use slidegate_core::{Codec, RouteName};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    DecidedBy,
    StorageWait,
}

/// What a marker asks for, and the bytes between it and its end.
#[derive(Debug)]
pub struct Block {
    pub kind: Kind,
    pub experiments: Vec<String>,
    pub route: Option<RouteName>,
    pub decoder: Option<String>,
    /// Every codec, if empty.
    pub codecs: Vec<Codec>,
    pub body: Range<usize>,
}

/// A marker has a line to itself. One in a fenced code block is only an example.
pub fn find(text: &str) -> Result<Vec<Block>> {
    let (mut blocks, mut open, mut fenced, mut end) = (Vec::new(), None::<(usize, Block)>, false, 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let start = end;
        end += line.len();
        let line = line.trim_start_matches('\u{feff}').trim();
        fenced ^= open.is_none() && (line.starts_with("```") || line.starts_with("~~~"));
        let Some(comment) = line.strip_prefix("<!--").filter(|_| !fenced).map(str::trim_start) else {
            continue;
        };
        if comment.strip_suffix("-->").is_some_and(|word| word.trim() == "end") {
            let (_, mut block) =
                open.take().with_context(|| format!("line {number}: `<!-- end -->` ends nothing"))?;
            block.body.end = start;
            blocks.push(block);
        } else if let Some(block) = marker(comment, end).with_context(|| format!("line {number}"))? {
            if open.is_some() {
                break;
            }
            open = Some((number, block));
        }
    }
    match open {
        Some((number, _)) => bail!("line {number}: the block has no `<!-- end -->`"),
        None => Ok(blocks),
    }
}

fn marker(comment: &str, body: usize) -> Result<Option<Block>> {
    let (kind, settings) = match comment.split_once(':') {
        Some(("decided-by", settings)) => (Kind::DecidedBy, settings),
        Some(("storage-wait", settings)) => (Kind::StorageWait, settings),
        _ => return Ok(None),
    };
    let settings = settings.strip_suffix("-->").filter(|settings| !settings.contains("-->"));
    let mut block = Block {
        kind,
        experiments: Vec::new(),
        route: None,
        decoder: None,
        codecs: Vec::new(),
        body: body..body,
    };
    for setting in settings.context("a marker must have one line to itself")?.split_whitespace() {
        match (setting.split_once('='), kind) {
            (Some(("experiments", names)), _) => {
                block.experiments =
                    names.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
            }
            (Some(("route", name)), Kind::DecidedBy) => block.route = Some(name.parse()?),
            (Some(("decoder", name)), Kind::DecidedBy) => block.decoder = Some(name.to_ascii_lowercase()),
            (Some(("codec", names)), Kind::DecidedBy) => {
                block.codecs = names.split(',').map(str::parse).collect::<Result<_, _>>()?;
            }
            (_, Kind::DecidedBy) => {
                bail!("`{setting}` is not one of experiments=A,B, route=R, decoder=D and codec=C,D")
            }
            (_, Kind::StorageWait) => bail!("`{setting}` is not experiments=A,B"),
        }
    }
    ensure!(!block.experiments.is_empty(), "the marker names no experiments");
    Ok(Some(block))
}
