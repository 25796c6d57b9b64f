//! The host programs that an install runs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::bail;
use crate::base::{Context, Result, files, outside, text};

/// `program`, away from the project and its version files, and with no Node options of the user's.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").stdin(Stdio::null()).env_remove("NODE_OPTIONS");
    command
}

/// The npm in a release's `bin`, run by the Node beside it.
pub fn npm(bin: &Path) -> Command {
    let mut command = command(bin.join("node"));
    command.arg(bin.join("npm")).env("npm_config_update_notifier", "false");
    command
}

/// What a successful `command` printed. A failure carries the end of its messages.
pub fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let output = command.output().context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let said = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
        bail!("{}\n{}", output.status, text::last_lines(&String::from_utf8_lossy(said), 12));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The first program called `name` on `PATH`. What lies in the current project is passed over,
/// since an agent may have put it there.
pub fn on_path(name: &str, home: &Path) -> Option<PathBuf> {
    let project = std::env::current_dir().ok().filter(|project| !files::within(home, project));
    let in_project =
        |path: &Path| project.iter().any(|project| files::within(&files::resolve(path), project));
    outside::on_path(name).find(|path| !path.parent().is_some_and(in_project))
}
