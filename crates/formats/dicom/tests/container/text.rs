//! Text in each Specific Character Set.

use dicom_dictionary_std::tags;

use crate::writer::*;
use crate::{base, slide};

#[test]
fn text_is_read_in_its_character_set() {
    // The second bytes of 乗 and 本 are backslashes.
    let cases: &[(&str, &[u8], &str)] = &[
        (r"ISO_IR 100", b"Gr\xF6\xDFe", "Größe"),
        (r"ISO_IR 101", b"\xA3\xF3d\xBC", "Łódź"),
        (r"ISO_IR 109", b"\xA1amrun", "Ħamrun"),
        (r"ISO_IR 110", b"\xD3ekava", "Ķekava"),
        (r"ISO_IR 126", b"\xC9\xF3\xF4\xFC\xF2", "Ιστός"),
        (r"ISO_IR 127", b"\xE6\xD3\xEA\xCC", "نسيج"),
        (r"ISO_IR 138", b"\xF8\xF7\xEE\xE4", "רקמה"),
        (r"ISO_IR 144", b"\xC2\xDA\xD0\xDD\xEC", "Ткань"),
        (r"ISO_IR 148", b"\xDEi\xFEli Da\xF0", "Şişli Dağ"),
        (r"ISO_IR 166", b"\xE4\xB7\xC2", "ไทย"),
        (r"ISO_IR 13", b"\xCB\xAE\xB3\xCE\xDD", "ﾋｮｳﾎﾝ"),
        (r"GBK", b"\xC7\xD0\xC6\xAC\x81\x5C", "切片乗"),
        (r"GB18030", b"\xC7\xD0\xC6\xAC", "切片"),
        (r"\ISO 2022 IR 87", b"\x1B(BLab \x1B$BIBM}K\x5C\x1B(B 1", "Lab 病理本 1"),
        (r"\ISO 2022 IR 87\ISO 2022 IR 159", b"\x1B$(Dl?\x1B$B30\x1B(B", "鷗外"),
        (r"ISO 2022 IR 13\ISO 2022 IR 87", b"\x1B)I\xD7\xCE\xDE\x1B$BIBM}\x1B(J", "ﾗﾎﾞ病理"),
        (r"\ISO 2022 IR 149", b"\x1B$)CLab \xBA\xB4\xB8\xAE", "Lab 병리"),
        (r"ISO 2022 IR 100\ISO 2022 IR 144", b"\x1B-A\xE9\x1B-L\xC2\xDA\xD0\xDD\xEC", "éТкань"),
        ("ISO_IR 203", b"\xA4", "€"),
        (r"\ISO 2022 IR 58", b"Lab \x1B$)A\xC7\xD0\xC6\xAC", "Lab 切片"),
    ];
    for &(terms, bytes, right) in cases {
        let set =
            base().text(tags::SPECIFIC_CHARACTER_SET, b"CS", terms).bytes(tags::MANUFACTURER, b"LO", bytes);
        assert_eq!(slide(&[set.file()]).info.properties["dicom.Manufacturer"], right, "{terms}");
    }
}

#[test]
fn each_value_and_each_item_starts_in_its_own_character_set() {
    let item = DataSet::default().text(tags::SPECIFIC_CHARACTER_SET, b"CS", "ISO_IR 126").bytes(
        tags::CODE_MEANING,
        b"LO",
        b"\xE1 ",
    );
    let set = base()
        .text(tags::SPECIFIC_CHARACTER_SET, b"CS", r"ISO 2022 IR 100\ISO 2022 IR 144")
        .items(tags::PROCEDURE_CODE_SEQUENCE, [item])
        .bytes(tags::SOFTWARE_VERSIONS, b"LO", b"\x1B-L\xE1\\\xE1");
    let properties = slide(&[set.file()]).info.properties;
    for (key, right) in [
        ("SpecificCharacterSet[1]", "ISO 2022 IR 144"),
        ("ProcedureCodeSequence[0].CodeMeaning", "α"),
        ("SoftwareVersions[0]", "с"),
        ("SoftwareVersions[1]", "á"),
    ] {
        assert_eq!(properties[&format!("dicom.{key}")], right);
    }
}
