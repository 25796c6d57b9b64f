//! The preferences that outlast the view. The model may have written them, so none can name a program or a file.

use std::path::Path;

use serde_json::{Value, json};

use crate::base::Result;
use crate::pi::json_file::{self, Object};

const LONGEST_TEXT: usize = 200;
const MOST_ITEMS: usize = 200;

type Shape = fn(&Value) -> bool;

#[rustfmt::skip]
const PREFERENCES: [(Shape, &[&str]); 6] = [
    (is_name, &[
        "theme", "defaultProvider", "defaultModel", "defaultThinkingLevel", "lastChangelogVersion", "steeringMode",
        "followUpMode", "doubleEscapeAction", "treeFilterMode", "tuiMode", "fullscreenExitOutput",
        "fullscreenScrollbar", "transport", "markdown/mermaid",
    ]),
    (Value::is_boolean, &[
        "hideThinkingBlock", "collapseChangelog", "showHardwareCursor", "fullscreenCopyOnSelect", "radiusIntroShown",
        "enableSkillCommands", "compaction/enabled", "retry/enabled", "images/autoResize", "terminal/showImages",
        "terminal/clearOnShrink", "terminal/showTerminalProgress",
    ]),
    (is_count, &["editorPaddingX", "outputPad", "autocompleteMaxVisible", "terminal/imageWidthCells"]),
    (|value| value.is_boolean() || is_count(value) || is_name(value), &["quietStartup", "fullscreenWheelScrollLines"]),
    (|value| value.as_array().is_some_and(|names| names.len() <= MOST_ITEMS && names.iter().all(is_name)), &["enabledModels"]),
    (is_table, &["modelThinkingLevels", "extensionChangelogVersions"]),
];

fn is_name(value: &Value) -> bool {
    value.as_str().is_some_and(is_plain)
}

fn is_plain(text: &str) -> bool {
    text.len() <= LONGEST_TEXT
        && !text.contains(char::is_control)
        && !text.contains("..")
        && !text.starts_with('/')
}

fn is_count(value: &Value) -> bool {
    value.as_u64().is_some_and(|count| count <= 1000)
}

fn is_table(value: &Value) -> bool {
    let is_row = |(key, value): (&String, _)| is_plain(key) && is_name(value);
    value.as_object().is_some_and(|table| table.len() <= MOST_ITEMS && table.iter().all(is_row))
}

/// Writes to `file` the preferences that differ between `before` and `after`, and only those, so that
/// another Pi's changes stay.
pub fn keep_preferences(before: &Object, after: &Object, file: &Path) -> Result<()> {
    let all = PREFERENCES.iter().flat_map(|(shape, names)| names.iter().map(move |name| (*name, shape)));
    let changed: Vec<_> = all
        .filter_map(|(name, fits)| Some((name, find(after, name).filter(|value| fits(value))?)))
        .filter(|(name, value)| find(before, name) != Some(value))
        .collect();
    if changed.is_empty() {
        return Ok(());
    }
    json_file::update(file, |settings| {
        for (name, value) in changed {
            let (object, key) = match name.split_once('/') {
                Some((group, key)) => (settings.entry(group).or_insert(json!({})).as_object_mut(), key),
                None => (Some(&mut *settings), name),
            };
            object.map(|object| object.insert(key.into(), value.clone()));
        }
    })
}

fn find<'a>(settings: &'a Object, name: &str) -> Option<&'a Value> {
    name.split_once('/').map_or_else(|| settings.get(name), |(group, key)| settings.get(group)?.get(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changed_harmless_preferences_are_kept() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("settings.json");
        let object = |value: Value| value.as_object().unwrap().clone();
        let before = object(json!({"theme": "dark", "defaultModel": "a"}));
        let after = object(json!({
            "theme": "light", "defaultModel": "a", "compaction": {"enabled": false}, "enabledModels": 5,
            "defaultProvider": "\u{1b}[2J", "shellPath": "/x", "packages": ["x"], "defaultProjectTrust": "always",
        }));
        std::fs::write(&file, r#"{"defaultModel": "b", "compaction": {"reserveTokens": 1}}"#).unwrap();
        keep_preferences(&before, &after, &file).unwrap();
        let expected = json!({"defaultModel": "b", "compaction": {"reserveTokens": 1, "enabled": false}, "theme": "light"});
        assert_eq!(json_file::read(&file).unwrap(), Some(object(expected)));

        std::fs::write(&file, "{oops").unwrap();
        assert!(keep_preferences(&before, &after, &file).is_err());
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "{oops");
    }
}
