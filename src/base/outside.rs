//! Finding a program on the host, and running it with nothing in it that a sandbox can write.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::Command;

use super::files;

/// Each program called `name` on `PATH`.
pub fn on_path(name: &str) -> impl Iterator<Item = PathBuf> {
    let is_program = |path: &PathBuf| {
        path.is_absolute()
            && path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let directories = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    directories.into_iter().map(move |directory| directory.join(name)).filter(is_program)
}

/// An active virtual environment or `direnv` leaves the project in `PATH` and its like.
pub fn command(program: &OsStr, writable: &[PathBuf]) -> Command {
    let mut command = Command::new(program);
    command.current_dir("/").stdin(Stdio::null()).stderr(Stdio::null());
    for (name, value) in std::env::vars_os() {
        let text = value.to_string_lossy();
        let mentioned = writable.iter().any(|path| text.contains(&format!("{}/", path.display())));
        if name == "PATH" {
            let safe =
                std::env::split_paths(&value).filter(|dir| dir.is_absolute() && !is_writable(dir, writable));
            command.env(name, std::env::join_paths(safe).unwrap_or_default());
        } else if mentioned || std::env::split_paths(&value).any(|path| is_writable(&path, writable)) {
            command.env_remove(name);
        }
    }
    command
}

/// A link anywhere along `path` can lead into the sandbox's reach, and out again.
pub fn is_writable(path: &Path, writable: &[PathBuf]) -> bool {
    let inside = |path: &Path| writable.iter().any(|writable| files::within(path, writable));
    path.is_absolute() && path.ancestors().any(|step| inside(&files::resolve(step)))
}
