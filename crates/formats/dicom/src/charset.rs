//! Text in any Specific Character Set (DICOM PS3.3 C.12.1.1.2 and PS3.5 section 6.1).
//!
//! `encoding_rs` decodes each set. What is DICOM's own is here: the terms that name the sets, and the ISO 2022
//! escape sequences that switch between them within a value. `dicom-object` follows no such switch.

use dicom_core::VR;
use encoding_rs::{
    EUC_JP, EUC_KR, Encoding, GB18030, ISO_8859_2, ISO_8859_3, ISO_8859_4, ISO_8859_5, ISO_8859_6,
    ISO_8859_7, ISO_8859_8, ISO_8859_15, SHIFT_JIS, UTF_8, WINDOWS_874, WINDOWS_1252, WINDOWS_1254,
};

const ESCAPE: u8 = 0x1B;

/// The sets of the bytes above 127: the last word of each one's term, its escape sequence, and its encoding.
static UPPER_SETS: [(&str, Option<&[u8]>, &Encoding); 18] = [
    ("100", Some(b"-A"), WINDOWS_1252),
    ("101", Some(b"-B"), ISO_8859_2),
    ("109", Some(b"-C"), ISO_8859_3),
    ("110", Some(b"-D"), ISO_8859_4),
    ("126", Some(b"-F"), ISO_8859_7),
    ("127", Some(b"-G"), ISO_8859_6),
    ("138", Some(b"-H"), ISO_8859_8),
    ("144", Some(b"-L"), ISO_8859_5),
    ("148", Some(b"-M"), WINDOWS_1254),
    ("166", Some(b"-T"), WINDOWS_874),
    ("203", Some(b"-b"), ISO_8859_15),
    ("13", Some(b")I"), SHIFT_JIS),
    ("149", Some(b"$)C"), EUC_KR),
    ("58", Some(b"$)A"), GB18030),
    ("192", None, UTF_8),
    ("GB18030", None, GB18030),
    ("GB2312", None, GB18030),
    ("GBK", None, GB18030),
];

/// The sets of the bytes below 128, by escape sequence.
const LOWER_SETS: [(&[u8], Lower); 4] = [
    (b"(B", Lower::Ascii),
    (b"(J", Lower::Ascii),
    (b"$B", Lower::Kanji(&[])),
    (b"$(D", Lower::Kanji(&[0x8F])),
];

#[derive(Clone, Copy)]
enum Lower {
    Ascii,
    /// JIS X 0208 or 0212. EUC-JP has each pair of bytes with their high bits set, after this prefix.
    Kanji(&'static [u8]),
}

/// The encoding that each value of a data set starts in.
#[derive(Clone, Copy)]
pub(crate) struct CharacterSet(&'static Encoding);

impl Default for CharacterSet {
    /// The standard's default is ASCII, but writers that name no set often mean Latin-1.
    fn default() -> Self {
        Self(WINDOWS_1252)
    }
}

impl CharacterSet {
    /// The set that the values of SpecificCharacterSet name.
    pub fn named(terms: &[String]) -> Self {
        let encoding = |term: &String| {
            let word = term.rsplit([' ', '_']).next()?;
            UPPER_SETS.iter().find(|set| set.0 == word).map(|set| Self(set.2))
        };
        terms.iter().find_map(encoding).unwrap_or_default()
    }

    /// Decodes a whole value, backslashes included. Bytes that the set lacks become U+FFFD.
    pub fn decode(self, value: &[u8], vr: VR) -> String {
        let delimiters: &[u8] = match vr {
            VR::PN => b"\\^=",
            VR::LT | VR::ST | VR::UT => b"\t\n\x0C\r",
            _ => b"\\",
        };
        let mut parts = value.split(|&byte| byte == ESCAPE);
        let mut text = decode(self.0, parts.next().unwrap_or_default());
        let (mut lower, mut upper) = (Lower::Ascii, self.0);
        for mut part in parts {
            if let Some((escape, set)) = LOWER_SETS.iter().find(|set| part.starts_with(set.0)) {
                (part, lower) = (&part[escape.len()..], *set);
            } else if let Some(switched) =
                UPPER_SETS.iter().find_map(|set| Some((part.strip_prefix(set.1?)?, set.2)))
            {
                (part, upper) = switched;
            }
            for run in part
                .chunk_by(|a, b| a.is_ascii_graphic() == b.is_ascii_graphic() && a.is_ascii() == b.is_ascii())
            {
                match lower {
                    Lower::Kanji(prefix) if run[0].is_ascii_graphic() => text += &decode_kanji(prefix, run),
                    _ => {
                        text += &decode(upper, run);
                        if run.iter().any(|byte| delimiters.contains(byte)) {
                            upper = self.0;
                        }
                    }
                }
            }
        }
        text
    }
}

fn decode(encoding: &'static Encoding, bytes: &[u8]) -> String {
    encoding.decode_without_bom_handling(bytes).0.into_owned()
}

fn decode_kanji(prefix: &[u8], pairs: &[u8]) -> String {
    let mut euc = Vec::new();
    for pair in pairs.chunks(2) {
        euc.extend(prefix);
        euc.extend(pair.iter().map(|byte| byte | 0x80));
    }
    decode(EUC_JP, &euc)
}
