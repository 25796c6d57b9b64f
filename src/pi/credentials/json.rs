//! Reads the files that hold credentials. Pi allows comments in `models.json`.

use std::path::Path;

use serde_json::Value;

use crate::bail;
use crate::base::{Context, Result, json};
use crate::pi::json_file;
pub use crate::pi::json_file::Object;

/// The object in `path`, which may have comments, trailing commas and a byte-order mark. A missing
/// or empty file holds an empty one. No error quotes the file.
pub fn read(path: &Path) -> Result<Object> {
    let text = json_file::text(path)?.unwrap_or_default();
    match json::parse_commented(&text).context(|| format!("{} is not valid JSON", path.display()))? {
        Value::Object(object) => Ok(object),
        Value::Null => Ok(Object::new()),
        _ => bail!("{} does not hold a JSON object", path.display()),
    }
}

/// The `providers` in the `models.json` at `path`.
pub fn providers(path: &Path) -> Result<Object> {
    let mut models = read(path)?;
    match models.remove("providers") {
        Some(Value::Object(providers)) => Ok(providers),
        None if models.keys().all(|key| key == "$schema") => Ok(Object::new()),
        _ => bail!("{} has no `providers` object", path.display()),
    }
}

pub fn text<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str().filter(|text| !text.is_empty())
}
