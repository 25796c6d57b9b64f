//! A user's TOML file, with each mistake named by its line.

use serde::de::DeserializeOwned;

use super::{Error, Result};

/// `source` names the file in the error.
pub fn parse<T: DeserializeOwned>(source: &str, text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error: toml::de::Error| {
        let before = text.bytes().take(error.span().unwrap_or_default().start);
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        Error::new(format!("{source}:{line}: {}", error.message().replace("unknown field", "unknown key")))
    })
}
