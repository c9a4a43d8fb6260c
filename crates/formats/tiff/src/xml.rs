//! A small, bounded tree of the XML that Philips, Leica and OME keep in a description. No DTD entity is expanded.

use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use slidegate_core::{Error, Result, limits};

/// An element, named without its namespace prefix.
pub(crate) struct Element {
    name: String,
    attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    pub text: String,
}

impl Element {
    /// The value of an XML attribute.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// The children of one name.
    pub fn named(&self, name: &'static str) -> impl Iterator<Item = &Element> {
        self.children.iter().filter(move |child| child.name == name)
    }

    fn new(start: &BytesStart, nodes: &mut u64) -> Result<Self> {
        let mut attributes = Vec::new();
        *nodes += 1;
        limits::XML_NODES.check(*nodes)?;
        for attribute in start.attributes().with_checks(false) {
            *nodes += 1;
            limits::XML_NODES.check(*nodes)?;
            let attribute = attribute.map_err(Error::malformed)?;
            let value = attribute.normalized_value(XmlVersion::Explicit1_0).map_err(Error::malformed)?;
            attributes.push((attribute.key.into_inner().to_owned(), value.into_owned()));
        }
        let name = start.local_name().into_inner().to_owned();
        Ok(Self { name, attributes, children: Vec::new(), text: String::new() })
    }
}

/// The name of the root element, if `text` starts as XML does.
pub(crate) fn root_name(text: &str) -> Option<String> {
    let mut reader = Reader::from_str(text);
    loop {
        match reader.read_event().ok()? {
            Event::Start(start) | Event::Empty(start) => {
                return Some(start.local_name().into_inner().to_owned());
            }
            Event::Text(text) if !text.trim().is_empty() => return None,
            Event::Eof => return None,
            _ => {}
        }
    }
}

/// The root element. Whatever follows it is not read.
pub(crate) fn parse(text: &str) -> Result<Element> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    build(&mut reader).map_err(|error| error.context(format!("at byte {}", reader.buffer_position())))
}

fn build(reader: &mut Reader<&[u8]>) -> Result<Element> {
    let mut open: Vec<Element> = Vec::new();
    let mut nodes = 0;
    loop {
        match (reader.read_event().map_err(Error::malformed)?, open.last_mut()) {
            (Event::Start(start), _) => {
                open.push(Element::new(&start, &mut nodes)?);
                limits::NESTING.check(open.len() as u64)?;
            }
            (Event::End(_), _) => match (open.pop(), open.last_mut()) {
                (Some(element), Some(parent)) => parent.children.push(element),
                (root, _) => return root.ok_or_else(|| Error::malformed("an end tag has no start")),
            },
            (Event::Text(text), Some(element)) => element.text.push_str(&text),
            (Event::CData(text), Some(element)) => element.text.push_str(&text),
            (Event::GeneralRef(name), Some(element)) => {
                element.text.push_str(&unescape(&format!("&{};", &*name)).map_err(Error::malformed)?);
            }
            (Event::Eof, _) => {
                return Err(Error::malformed("the text is truncated before its root element ends"));
            }
            _ => {}
        }
    }
}
