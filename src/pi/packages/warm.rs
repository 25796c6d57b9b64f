//! Filling the seed of Pi's caches, by starting Pi once in a sandbox.

use std::time::Duration;

use super::{Packages, source};
use crate::base::Result;
use crate::pi::caches;
use crate::pi::workshop::{Job, Workshop};
use crate::profile::NetworkMode;

const WARMING_LIMIT: Duration = Duration::from_secs(180);

impl Packages<'_> {
    /// Renews the seed of Pi's caches. Without it Pi only starts slower, so a failure is just reported.
    pub async fn warm_caches(&self) {
        self.workshop.progress.step("warming Pi's caches");
        // Profiles that load no package use the compiled code too, so no package has a hand in it.
        for (cache, flags) in [(caches::COMPILED, &["--no-extensions"][..]), (caches::JITI, &[])] {
            let warmed = tokio::time::timeout(WARMING_LIMIT, self.warm(cache, flags)).await;
            if let Err(error) = warmed.map_err(Into::into).flatten() {
                return self.workshop.progress.note(format!("Pi's caches are not warm: {error}"));
            }
        }
    }

    async fn warm(&self, cache: &str, flags: &[&str]) -> Result<()> {
        let Workshop { settings, runtime, .. } = *self.workshop;
        caches::discard(settings, cache)?;
        let shelf = self.user_shelf(false)?;
        if cache == caches::JITI && source::listed(&shelf.shown).next().is_none() {
            return Ok(());
        }
        let mut job = Job::new(self.policy()?);
        job.policy.network.value = NetworkMode::None;
        job.env("PI_OFFLINE", "1");
        job.env("PI_CODING_AGENT_DIR", &settings.agent_dir);
        job.launch.command = runtime.command();
        job.launch.command.extend(
            [&["--mode", "rpc", "--no-session", "--no-approve"], flags].concat().iter().map(Into::into),
        );
        job.launch.shares = shelf.shares(&[])?;
        job.launch.tmp_caches = vec![cache.to_owned()];
        let home = job.launch.home.insert(self.workshop.directory()?).clone();
        self.workshop.run(job).await?;
        caches::harvest(settings, &home, cache)
    }
}
