//! Pi's JSON files, read and changed the way Pi does it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Map, Value};

use crate::bail;
use crate::base::{Context, Result, files, json};

pub type Object = Map<String, Value>;

const SIZE_LIMIT: u64 = 16 << 20;

/// Pi takes over a lock that has not been touched for this long.
const STALE_LOCK: Duration = Duration::from_secs(10);

/// The user's file as Pi decodes it, with bytes that are not UTF-8 replaced.
pub fn text(path: &Path) -> Result<Option<String>> {
    let bytes = files::read_untrusted(&files::resolve(path), SIZE_LIMIT)?;
    Ok(bytes.as_deref().map(decode))
}

fn decode(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}').to_owned()
}

/// The object in the user's file, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<Object>> {
    text(path)?.map(|text| parse(path, &text)).transpose()
}

/// As [`read`], for a file that a sandbox could have written. `path` must hold no link.
pub fn read_untrusted(path: &Path) -> Result<Option<Object>> {
    let bytes = files::read_untrusted(path, SIZE_LIMIT)?;
    bytes.map(|bytes| parse(path, &decode(&bytes))).transpose()
}

fn parse(path: &Path, text: &str) -> Result<Object> {
    if text.trim().is_empty() {
        return Ok(Object::new());
    }
    json::parse(text)
        .context(|| format!("{} is not a JSON object", path.display()))
        .hint(|| "mend the file: it has been left as it was")
}

/// Edits the file under Pi's lock, and writes it only if that changed something.
/// A link, as into a dotfiles repository, stays a link.
pub fn update(path: &Path, edit: impl FnOnce(&mut Object)) -> Result<()> {
    path.parent().into_iter().try_for_each(files::create_private_dir)?;
    let _lock = Lock::take(path)?;
    let before = read(path)?.unwrap_or_default();
    let mut after = before.clone();
    edit(&mut after);
    if after == before {
        return Ok(());
    }
    // Whatever the reading replaced would be lost in the writing.
    if let Some(text) = files::read_text(path, SIZE_LIMIT)?.filter(|text| !text.trim().is_empty()) {
        serde_json::from_str::<Object>(&text)
            .context(|| format!("{} cannot be rewritten exactly", path.display()))
            .hint(|| "change that value: the file has been left as it was")?;
    }
    files::write_atomic(&files::resolve(path), serde_json::to_string_pretty(&after)? + "\n")
}

/// A directory named after the file.
struct Lock(PathBuf);

impl Lock {
    fn take(file: &Path) -> Result<Self> {
        let path = file.with_added_extension("lock");
        let started = Instant::now();
        while started.elapsed() < 2 * STALE_LOCK {
            match std::fs::create_dir(&path) {
                Ok(()) => return Ok(Self(path)),
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error).context(|| format!("cannot lock {}", file.display())),
            }
            let touched = path.metadata().and_then(|metadata| metadata.modified());
            if touched.is_ok_and(|touched| touched.elapsed().is_ok_and(|age| age > STALE_LOCK)) {
                let _ = std::fs::remove_dir(&path);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        bail!("{} stays locked", file.display(); "if no Pi is running, remove {}", path.display());
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_writing_would_alter_is_read_but_never_written() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("settings.json");
        for value in [&b"1e999"[..], br#""\ud83d""#, b"\"caf\xe9\""] {
            let bytes = [br#"{"theme": "dark", "other": "#, value, b"}"].concat();
            std::fs::write(&file, &bytes).unwrap();
            let set = |theme: &str| update(&file, |settings| settings["theme"] = theme.into());
            assert_eq!(read(&file).unwrap().unwrap()["theme"], "dark");
            assert!(set("dark").is_ok() && set("light").is_err());
            assert_eq!(std::fs::read(&file).unwrap(), bytes);
        }
    }
}
