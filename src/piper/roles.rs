//! Each role's policy, and what must hold before a change starts.

use std::path::{Path, PathBuf};

use super::config::{Config, Mode};
use super::recipe::Recipe;
use super::store;
use crate::base::outside::on_path;
use crate::base::{Context, Result, Settings, files};
use crate::pi::{self, Route, Runtime};
use crate::profile::{self, Access, Overrides, Policy};

/// What every sandbox of a change is started with.
pub struct Launcher {
    pub settings: Settings,
    pub runtime: Runtime,
    pub config: Config,
    /// The command line's options. They apply to writers and checks.
    pub overrides: Overrides,
}

impl Launcher {
    /// The policy of a role that only reads `directory`, whatever its profile says about that.
    pub(super) fn reading(&self, profile: &str, checkout: &Path, directory: &Path) -> Result<Policy> {
        let overrides = Overrides { checkout: Some(checkout.into()), ..Overrides::default() };
        let mut policy = profile::load(&self.settings, directory, profile, &overrides)?;
        if policy.access(directory) == Access::Write {
            policy.grant(directory, Access::Read, "only writers change files");
        }
        Ok(policy)
    }

    /// The policy of a role that works in `directory`, and reads the objects in `borrowed`.
    pub(super) fn writing(
        &self,
        profile: &str,
        checkout: &Path,
        directory: &Path,
        borrowed: &[PathBuf],
    ) -> Result<Policy> {
        let overrides = Overrides { checkout: Some(checkout.into()), ..self.overrides.clone() };
        let mut policy = profile::load(&self.settings, directory, profile, &overrides)?;
        // Install scripts set git up, and the host never reads this file.
        if let Some(config) = Some(directory.join(".git/config"))
            .filter(|config| config.is_file() && files::resolve(config) == *config)
        {
            policy.grant(config, Access::Write, "the bench's own git");
        }
        borrowed.iter().for_each(|path| policy.grant(path, Access::Read, "the repository's objects"));
        Ok(policy)
    }

    /// An empty directory for sandboxes that need no project.
    fn nowhere(&self) -> Result<PathBuf> {
        let directory = store::root(&self.settings).join("empty");
        files::create_private_dir(&directory).map(|()| directory)
    }

    /// Refuses a role whose profile does not load, and a recipe whose tools are out of reach.
    pub(super) fn require_profiles(&self, checkout: &Path, recipe: Option<&Recipe>) -> Result<()> {
        let (roles, nowhere) = (&self.config.roles, self.nowhere()?);
        for profile in [&roles.piper, &roles.reader, &roles.reviewer] {
            self.reading(profile, checkout, &nowhere)?;
        }
        let Some(recipe) = recipe else { return Ok(()) };
        self.writing(&roles.worker, checkout, &nowhere, &[])?;
        let verify = self.writing(&roles.verify, checkout, &nowhere, &[])?;
        let readable = |path: &Path| verify.access(&files::resolve(path)) != Access::Hide;
        let visible = |path: PathBuf| readable(&path) && path.parent().is_some_and(readable);
        let managed = |name: &str| self.runtime.bin_dir().join(name).is_file();
        recipe.require_tools(|name| !verify.uses_host_system() || on_path(name).any(visible) || managed(name))
    }

    /// Has a Pi read each of the mode's routes back. No request goes to a model.
    pub(super) async fn confirm(&self, mode: &Mode) -> Result<()> {
        let worker =
            async { if mode.worker == mode.piper { Ok(()) } else { self.probe(&mode.worker).await } };
        let (piper, worker) = tokio::join!(self.probe(&mode.piper), worker);
        piper.context(|| format!("Piper in mode {}", mode.name))?;
        worker.context(|| format!("the Workers in mode {}", mode.name))
    }

    async fn probe(&self, route: &Route) -> Result<()> {
        let nowhere = self.nowhere()?;
        let policy = self.reading(&self.config.roles.reader, &nowhere, &nowhere)?;
        let agent =
            pi::Agent { args: vec!["--no-session".into()], route: Some(route.clone()), ..Default::default() };
        let (_client, _events, running) =
            pi::rpc::start(&self.settings, &self.runtime, &policy, agent).await?;
        running.end().await.map(drop)
    }
}
