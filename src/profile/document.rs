//! The syntax of a profile file.

use std::ops::Range;
use std::path::PathBuf;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::change::Change;
use super::{Access, Rule, limits};
use crate::bail;
use crate::base::{Context, Result, toml_file};

const VERSION: i64 = 1;

/// A parsed file. Its paths are still as written.
#[derive(Debug)]
pub struct Document {
    pub description: Option<String>,
    pub extends: Option<Rule<String>>,
    pub changes: Vec<Rule<Change>>,
}

type One<T> = Option<Spanned<T>>;
type Many<T> = Vec<Spanned<T>>;

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: One<i64>,
    description: Option<String>,
    extends: One<String>,
    engine: One<String>,
    image: One<String>,
    env: Many<String>,
    credentials: One<bool>,
    checkpoint: One<bool>,
    sealed: One<bool>,
    files: Files,
    network: Network,
    limits: Limits,
    pi: Pi,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, expecting = "a [files] table")]
struct Files {
    read: Many<PathBuf>,
    write: Many<PathBuf>,
    hide: Many<PathBuf>,
    toolchains: One<bool>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, expecting = "a [network] table")]
struct Network {
    mode: One<String>,
    allow: Many<String>,
    publish: Many<std::num::NonZeroU16>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, expecting = "a [limits] table")]
struct Limits {
    memory: One<Value>,
    cpus: One<Value>,
    processes: One<Value>,
}

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields, expecting = "a [pi] table")]
struct Pi {
    tools: One<Vec<String>>,
    extensions: One<bool>,
    shell: One<bool>,
}

/// Collects a file's rules, each with its line.
struct Reader<'a> {
    source: &'a str,
    line_ends: Vec<usize>,
    changes: Vec<Rule<Change>>,
}

impl Reader<'_> {
    fn origin(&self, span: &Range<usize>) -> String {
        format!("{}:{}", self.source, self.line_ends.partition_point(|end| *end < span.start) + 1)
    }

    fn add<T>(
        &mut self,
        values: impl IntoIterator<Item = Spanned<T>>,
        change: impl Fn(T) -> Result<Change>,
    ) -> Result<()> {
        for value in values {
            let origin = self.origin(&value.span());
            self.changes.push(Rule::new(change(value.into_inner()).context(|| &origin)?, origin));
        }
        Ok(())
    }
}

/// `source` names the file in messages and origins.
pub fn parse(source: &str, text: &str) -> Result<Document> {
    let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
    let mut reader = Reader { source, line_ends, changes: Vec::new() };
    let file: File = toml_file::parse(source, text)
        .hint(|| "correct that line; `pis profiles --example` shows every key")?;
    if let Some(version) = file.version.filter(|version| *version.get_ref() != VERSION) {
        bail!("{}: this pis reads profiles of version {VERSION}", reader.origin(&version.span()); "update pis");
    }

    reader.add(file.engine, |word| match word.trim().eq_ignore_ascii_case("auto") {
        true => Ok(Change::Engine(None)),
        false => Ok(Change::Engine(Some(word.parse()?))),
    })?;
    reader.add(file.image, |name| name.parse().map(Change::Image))?;
    reader.add(file.env, |name| variable(&name))?;
    reader.add(file.credentials, |on| Ok(Change::Credentials(on)))?;
    reader.add(file.checkpoint, |on| Ok(Change::Checkpoint(on)))?;
    reader.add(file.sealed, |on| Ok(Change::Sealed(on)))?;
    // The latest rule for a path wins, so within one file the narrowest does.
    reader.add(file.files.write, |written| path(written, Access::Write))?;
    reader.add(file.files.read, |written| path(written, Access::Read))?;
    reader.add(file.files.hide, |written| path(written, Access::Hide))?;
    reader.add(file.files.toolchains, |on| Ok(Change::Toolchains(on)))?;
    reader.add(file.network.mode, |word| word.parse().map(Change::Network))?;
    reader.add(file.network.allow, |host| host.parse().map(Change::Allow))?;
    reader.add(file.network.publish, |port| Ok(Change::Publish(port.get())))?;
    reader.add(file.limits.memory, |value| limits::memory(&amount(value)).map(Change::Memory))?;
    reader.add(file.limits.cpus, |value| limits::cpus(&amount(value)).map(Change::Cpus))?;
    reader.add(file.limits.processes, |value| limits::processes(&amount(value)).map(Change::Processes))?;
    reader.add(file.pi.tools, tools)?;
    reader.add(file.pi.extensions, |on| Ok(Change::Extensions(on)))?;
    reader.add(file.pi.shell, |on| Ok(Change::Shell(on)))?;

    let extends =
        file.extends.map(|name| Rule::new(name.get_ref().trim().to_owned(), reader.origin(&name.span())));
    Ok(Document { description: file.description, extends, changes: reader.changes })
}

/// A limit may be written as a number or as text.
fn amount(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn path(written: PathBuf, access: Access) -> Result<Change> {
    let text = written.to_string_lossy();
    // A rule that matched nothing would leave a file readable that the user meant to hide.
    if text.is_empty() || text.trim() != text || text.contains(['*', '\0']) || text.starts_with('$') {
        bail!("`{text}` is not a plain path"; "name one file or directory, such as \"~/notes\" or \"docs\", with no pattern, variable or outer space");
    }
    Ok(Change::Path(written, access))
}

fn tools(names: Vec<String>) -> Result<Change> {
    let is_name = |name: &str| {
        name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    match names.iter().find(|name| !is_name(name)) {
        Some(name) => {
            bail!("`{name}` is not a tool's name"; "list each tool by itself, as in [\"read\", \"ls\"]")
        }
        None => Ok(Change::Tools(names)),
    }
}

pub fn variable(name: &str) -> Result<Change> {
    let name = name.trim();
    let stem = name.strip_suffix('*').unwrap_or(name);
    if stem.is_empty() || !stem.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        // What follows `=` may be a secret.
        let shown = name.split_inclusive('=').next().unwrap_or_default();
        bail!("`{shown}` is not a variable's name"; "export the variable and give only its name, or a prefix such as MY_APP_*");
    }
    Ok(Change::Env(name.to_owned()))
}
