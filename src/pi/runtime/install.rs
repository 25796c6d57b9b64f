//! Installing a release beside the one in use, and switching to it once it has run.

use std::os::unix::fs::symlink;
use std::path::Path;

use super::sources::{NPM, Sources};
use super::store::{self, Program, Release, Request};
use super::{Runtime, process, supported};
use crate::bail;
use crate::base::{Context, Error, Result, Settings, files};
use crate::pi::json_file;
use crate::pi::progress::Progress;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Renew {
    Always,
    /// Only when there is no working release that matches the settings.
    IfNeeded,
}

/// Blocks until there is a release. After a failure, the one in use is as it was.
pub fn install(settings: &Settings, renew: Renew, progress: &Progress) -> Result<Runtime> {
    let runtime_dir = &settings.runtime_dir;
    let current = || Runtime::managed(settings).unwrap_or_default();
    let is_sound =
        |runtime: Runtime| runtime.release.request == Request::of(settings) && runtime.check().is_ok();
    let is_due = || renew == Renew::Always || !current().is_some_and(is_sound);
    // Asked before the lock too, because a sound runtime may be shared and read-only.
    if is_due() {
        let _lock = progress.lock(&runtime_dir.join("install.lock"))?;
        if is_due() {
            store::prune(runtime_dir);
            let id = store::new_id();
            let release = assemble(settings, &id, current().as_ref(), progress);
            let switched = release.and_then(|release| {
                store::switch(runtime_dir, &id, &release)
                    .context(|| format!("cannot switch to the new runtime in {}", runtime_dir.display()))
            });
            store::prune(runtime_dir);
            switched?;
        }
    }
    Runtime::find(settings)?.ok_or_else(|| Error::new(format!("{} has been emptied", runtime_dir.display())))
}

impl Runtime {
    /// Really starts each program.
    pub fn check(&self) -> Result<()> {
        try_out(&self.store, &self.release)
    }
}

fn assemble(
    settings: &Settings,
    id: &str,
    previous: Option<&Runtime>,
    progress: &Progress,
) -> Result<Release> {
    let store = store::dir(&settings.runtime_dir);
    let directory = store.join(id);
    let (bin, scratch) = (directory.join("bin"), directory.join("scratch"));
    files::create_private_dir(&bin)?;
    files::create_private_dir(&scratch)?;

    let sources = Sources { settings, progress, previous, release: &directory, scratch: &scratch };
    let [node, rg, fd] = sources.gather()?;
    files::remove_tree(&scratch)?;
    for name in ["node", "rg", "fd"] {
        symlink(format!("../{name}/bin/{name}"), bin.join(name))?;
    }
    for name in ["npm", "npx"] {
        symlink(format!("../node/{NPM}/bin/{name}-cli.js"), bin.join(name))?;
    }

    let request = Request::of(settings);
    let package = request.package.as_deref().unwrap_or(supported::PI_PACKAGE);
    progress.step(format!("installing {package}"));
    let pi =
        install_pi(&bin, package, &directory.join("pi")).context(|| format!("cannot install {package}"))?;

    let in_store = |program: Program| -> Result<Program> {
        Ok(Program { path: program.path.strip_prefix(&store)?.to_owned(), ..program })
    };
    let release = Release {
        version: store::FORMAT,
        bin: bin.strip_prefix(&store)?.to_owned(),
        pi: in_store(pi)?,
        node: in_store(node)?,
        rg: in_store(rg)?,
        fd: in_store(fd)?,
        request,
    };
    try_out(&store, &release)?;
    Ok(release)
}

/// No install script runs: this is the host, and Pi needs none.
fn install_pi(bin: &Path, package: &str, prefix: &Path) -> Result<Program> {
    files::create_private_dir(prefix)?;
    std::fs::write(prefix.join("package.json"), "{\"private\": true}\n")?;
    let mut npm = process::npm(bin);
    npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
    npm.args(["--save-prod", "--save", "--global=false", "--install-links", "--", package])
        .current_dir(prefix);
    process::output(&mut npm).hint(|| "check the network, your npm registry and PIS_PI_PACKAGE")?;

    let manifest = |directory: &Path| -> Result<serde_json::Value> {
        Ok(json_file::read(&directory.join("package.json"))?.unwrap_or_default().into())
    };
    let installed = manifest(prefix)?["dependencies"].as_object().and_then(|all| all.keys().next().cloned());
    let directory = prefix.join("node_modules").join(installed.unwrap_or_default());
    let pi = manifest(&directory)?;
    let (Some(version), Some(script)) = (pi["version"].as_str(), pi["bin"]["pi"].as_str()) else {
        bail!("it has no `pi` program"; "check PIS_PI_PACKAGE");
    };
    supported::pi(version)?;
    Ok(Program { version: version.to_owned(), path: directory.join(script).canonicalize()? })
}

fn try_out(store: &Path, release: &Release) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let mut pi = process::command(store.join(&release.node.path));
    pi.arg(store.join(&release.pi.path))
        .env("PI_CODING_AGENT_DIR", scratch.path())
        .env("TMPDIR", scratch.path());
    process::output(pi.arg("--version")).context(|| format!("Pi {} does not start", release.pi.version))?;
    for tool in [&release.rg, &release.fd] {
        process::output(process::command(store.join(&tool.path)).arg("--version"))?;
    }
    Ok(())
}
