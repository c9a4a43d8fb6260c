//! Reads the areas of a GeoJSON file, as QuPath and other tools write it.

use std::path::Path;

use serde_json::Value;
use slidegate_core::{Error, Result, memory};

use super::Polygon;

/// One feature of a GeoJSON file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Annotation {
    /// QuPath's classification, such as `Tumor` or `Tumor: Positive`, or else the property `class` or `label`.
    pub class: Option<String>,
    /// The property `name`.
    pub name: Option<String>,
    /// What it covers.
    pub polygons: Vec<Polygon>,
}

/// Reads the features that have an area, in the file's order. Errors name the file.
pub fn read_geojson(path: &Path) -> Result<Vec<Annotation>> {
    let read = || {
        let source = slidegate_storage::open(path)?;
        let mut bytes = memory::zeroed(source.size() as usize)?;
        source.read_at(0, &mut bytes)?;
        parse_geojson(&bytes)
    };
    read().map_err(|error| error.context(slidegate_storage::without_secrets(path).display()))
}

/// Parses a collection, a list of features, one feature or one geometry. Points and lines are passed over, and
/// are an error if there is nothing else.
pub fn parse_geojson(bytes: &[u8]) -> Result<Vec<Annotation>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err(Error::request("it is not GeoJSON, since it is not UTF-8 text"));
    }
    let root: Value =
        serde_json::from_str(&text).map_err(|cause| Error::request(format!("it is not GeoJSON: {cause}")))?;
    let features = match &root {
        Value::Array(features) => &features[..],
        _ if root["type"] == "FeatureCollection" => list(&root["features"], "`features`")?,
        one => std::slice::from_ref(one),
    };
    let mut annotations = Vec::new();
    for (index, feature) in features.iter().enumerate() {
        let mut polygons = Vec::new();
        gather(feature.get("geometry").unwrap_or(feature), &mut polygons)
            .map_err(|error| error.context(format!("feature {index}")))?;
        if !polygons.is_empty() {
            let properties = &feature["properties"];
            annotations.push(Annotation {
                class: class(properties),
                name: label(&properties["name"]),
                polygons,
            });
        }
    }
    if annotations.is_empty() && !features.is_empty() {
        return Err(Error::request("it has no polygon, and points and lines have no area"));
    }
    Ok(annotations)
}

fn list<'a>(value: &'a Value, what: &str) -> Result<&'a [Value]> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| Error::request(format!("{what} must be a list")))
}

fn gather(geometry: &Value, polygons: &mut Vec<Polygon>) -> Result<()> {
    match geometry["type"].as_str() {
        Some("Polygon") => polygons.push(polygon(&geometry["coordinates"])?),
        Some("MultiPolygon") => {
            for rings in list(&geometry["coordinates"], "`coordinates`")? {
                polygons.push(polygon(rings)?);
            }
        }
        Some("GeometryCollection") => {
            for part in list(&geometry["geometries"], "`geometries`")? {
                gather(part, polygons)?;
            }
        }
        Some("Point" | "MultiPoint" | "LineString" | "MultiLineString") => {}
        Some(other) => return Err(Error::request(format!("`{other}` is not a GeoJSON geometry"))),
        None if geometry.is_null() => {}
        None => return Err(Error::request("it has neither a `geometry` nor the `type` of one")),
    }
    Ok(())
}

fn polygon(rings: &Value) -> Result<Polygon> {
    let point = |point: &Value| match (point[0].as_f64(), point[1].as_f64()) {
        (Some(x), Some(y)) if x.abs().max(y.abs()) < 1e12 => Ok([x, y]),
        _ => Err(Error::request(format!(
            "a polygon's point must be [x, y] in pixels, not {:.60}",
            point.to_string()
        ))),
    };
    let ring = |ring: &Value| list(ring, "a polygon's ring")?.iter().map(point).collect();
    Ok(Polygon { rings: list(rings, "a polygon's `coordinates`")?.iter().map(ring).collect::<Result<_>>()? })
}

fn label(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn class(properties: &Value) -> Option<String> {
    let classification = &properties["classification"];
    // QuPath writes a derived class as its parts.
    if let Some(parts) = classification["names"].as_array() {
        return Some(parts.iter().filter_map(label).collect::<Vec<_>>().join(": "));
    }
    [&classification["name"], classification, &properties["class"], &properties["label"]]
        .into_iter()
        .find_map(label)
}
