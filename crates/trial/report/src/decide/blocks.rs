//! Finding the marked blocks of an ADR, and leaving every other byte of the ADR alone.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use slidegate_core::{Codec, DecoderName, RouteName};

const OWN_LINE: &str = "a marker must have one line to itself";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BlockKind {
    DecidedBy,
    StorageWait,
    StorageLimit,
}

/// What a marker asks for, and the bytes between the marker and `<!-- end -->`.
#[derive(Debug)]
pub struct Block {
    pub kind: BlockKind,
    pub experiments: Vec<String>,
    pub route: Option<RouteName>,
    pub decoder: Option<String>,
    /// Every codec, if empty.
    pub codecs: Vec<Codec>,
    pub body: Range<usize>,
}

/// The fenced code blocks and code spans, in which a marker is only an example.
///
/// A fence that is never closed is left out. It runs to the end of the file, and would hide every later marker.
fn examples(text: &str) -> Vec<Range<usize>> {
    // Only a block that is still open takes in a line after the end of the text.
    let extended = format!("{}\n.", text.replacen('\u{feff}', "   ", 1));
    let code = Parser::new(&extended).into_offset_iter().filter(|(event, _)| {
        matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))))
    });
    code.map(|(_, place)| place).filter(|place| place.end < extended.len()).collect()
}

/// A marker has a line to itself. One that is set as code is only an example.
pub fn find(text: &str) -> Result<Vec<Block>> {
    let examples = examples(text);
    let (mut blocks, mut open, mut end) = (Vec::new(), None::<(usize, Block)>, 0);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let start = end;
        end += line.len();
        let mut comments = line.match_indices("<!--").map(|(at, _)| at);
        let is_example = |at: &usize| examples.iter().any(|example| example.contains(&(start + at)));
        let Some(at) = comments.find(|at| open.is_some() || !is_example(at)) else { continue };
        let comment = line[at + "<!--".len()..].trim();
        if !line[..at].trim_start_matches('\u{feff}').trim().is_empty() {
            ensure!(matches!(marker(comment, end), Ok(None)), "line {number}: {OWN_LINE}");
            continue;
        }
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
        Some(("decided-by", settings)) => (BlockKind::DecidedBy, settings),
        Some(("storage-wait", settings)) => (BlockKind::StorageWait, settings),
        Some(("storage-limit", settings)) => (BlockKind::StorageLimit, settings),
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
    for setting in settings.context(OWN_LINE)?.split_whitespace() {
        match (setting.split_once('='), kind) {
            (Some(("experiments", names)), _) => {
                block.experiments =
                    names.split(',').filter(|name| !name.is_empty()).map(str::to_owned).collect();
            }
            (Some(("route", name)), BlockKind::DecidedBy) => block.route = Some(name.parse()?),
            (Some(("decoder", name)), BlockKind::DecidedBy) => {
                block.decoder = Some(name.parse::<DecoderName>()?.to_string())
            }
            (Some(("codec", names)), BlockKind::DecidedBy) => {
                block.codecs = names.split(',').map(str::parse).collect::<Result<_, _>>()?;
            }
            (_, BlockKind::DecidedBy) => {
                bail!("`{setting}` is not one of experiments=A,B, route=R, decoder=D and codec=C,D")
            }
            (_, BlockKind::StorageWait | BlockKind::StorageLimit) => {
                bail!("`{setting}` is not experiments=A,B")
            }
        }
    }
    ensure!(!block.experiments.is_empty(), "the marker names no experiments");
    Ok(Some(block))
}
