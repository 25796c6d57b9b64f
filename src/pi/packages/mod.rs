//! Pi's package commands, run where they see neither credentials nor the project.

mod registry;
mod request;
mod scripts;
mod shelf;
pub mod source;
mod warm;

use std::path::{Path, PathBuf};

use self::registry::Registries;
pub use self::request::{Request, Verb};
use self::scripts::Unbuilt;
use self::shelf::Shelf;
use super::trust;
use super::workshop::{Job, Workshop};
use crate::base::{Context, Project, Result, files};
use crate::profile::{Access, Policy, Rule};
use crate::sandbox::{Outcome, Share};

const PROFILE: &str = "packages";

pub struct Packages<'a> {
    workshop: &'a Workshop<'a>,
    registries: Registries,
    project: PathBuf,
}

impl<'a> Packages<'a> {
    pub fn new(workshop: &'a Workshop<'a>) -> Result<Self> {
        Ok(Self {
            workshop,
            registries: Registries::of_user(workshop.runtime)?,
            project: Project::current()?.root,
        })
    }

    /// Carries out what the user typed, on the terminal.
    pub async fn run(&self, request: Request) -> Result<Outcome> {
        let has_own = request.is_local() || self.project.join(".pi/settings.json").exists();
        let concerns_project = request.is_local() || !matches!(request.verb, Verb::Install | Verb::Remove);
        let trusted = || trust::is_trusted(self.workshop.settings, &self.project);
        let with_project = has_own && concerns_project && request.approval().map_or_else(trusted, Ok)?;
        let changes = request.verb != Verb::List && !request.is_help();

        let mut shelves = vec![self.user_shelf(changes && !request.is_local())?];
        if with_project {
            shelves.push(Shelf::of_project(&self.project, changes, self.workshop.directory()?)?);
        }
        let outcome = self.apply(&request, &shelves, true).await?;
        if changes && outcome.status.success() && !request.is_local() {
            self.warm_caches().await;
        }
        Ok(outcome)
    }

    /// Installs `wanted` unless it is there. A version that the user has pinned stays.
    pub async fn provide(&self, wanted: &str) -> Result<()> {
        let shelf = self.user_shelf(true)?;
        let name = source::npm_name(wanted);
        let is_same = |listed: &&str| *listed == wanted || name.is_some() && source::npm_name(listed) == name;
        let listed = source::listed(&shelf.shown).find(is_same);
        let is_present = name.is_none_or(|name| shelf.store("npm").join("node_modules").join(name).exists());
        if listed.is_some() && is_present {
            return Ok(());
        }
        self.workshop.progress.step(format!("installing {wanted}"));
        let request = Request { verb: Verb::Install, args: vec![listed.unwrap_or(wanted).to_owned()] };
        self.apply(&request, &[shelf], false).await.map(drop)
    }

    fn user_shelf(&self, writable: bool) -> Result<Shelf> {
        Shelf::of_user(self.workshop.settings, writable, self.workshop.directory()?)
    }

    /// The settings change last, so Pi never loads a package that is half installed.
    async fn apply(&self, request: &Request, shelves: &[Shelf], attached: bool) -> Result<Outcome> {
        let writable = || shelves.iter().filter(|shelf| shelf.writable);
        let unbuilt = || {
            writable().map(scripts::unbuilt).collect::<Result<Vec<_>>>().map(|all| all.into_iter().flatten())
        };
        let earlier: Vec<_> = unbuilt()?.collect();
        let outcome = self.workshop.run(Job { attached, ..self.pi_job(request, shelves)? }).await?;
        if !outcome.status.success() {
            return Ok(outcome);
        }
        for package in unbuilt()?.filter(|_| request.verb != Verb::Remove && !self.registries.ignore_scripts)
        {
            match self.build(&package).await {
                Ok(()) => {}
                Err(error) if package.optional || earlier.contains(&package) => {
                    self.workshop.progress.note(error)
                }
                Err(error) => {
                    self.take_back(request, shelves).await;
                    return Err(error);
                }
            }
        }
        writable().try_for_each(|shelf| shelf.keep_changes(request.verb))?;
        Ok(outcome)
    }

    /// Removes the files of a new package that did not build. They are unlisted, so harmless if they stay.
    async fn take_back(&self, request: &Request, shelves: &[Shelf]) {
        let identity = |source| source::npm_name(source).unwrap_or(source);
        let mut listed = shelves.iter().flat_map(|shelf| source::listed(&shelf.shown)).map(identity);
        if request.verb == Verb::Install
            && !listed.any(|listed| Some(listed) == request.source().map(identity))
            && let Ok(job) = self.pi_job(&Request { verb: Verb::Remove, ..request.clone() }, shelves)
        {
            let _ = self.workshop.run(job).await;
        }
    }

    async fn build(&self, package: &Unbuilt) -> Result<()> {
        let name = package.dir.file_name().unwrap_or_default().display();
        self.workshop.progress.step(format!("running the install scripts of {name}"));
        let mut job = self.job()?;
        job.launch.command = package.command();
        job.launch.shares.extend(package.shares());
        self.workshop.run(job).await.context(|| format!("the install scripts of {name} failed"))?;
        package.mark_built()
    }

    /// Pi's own command. No package's code runs in it.
    fn pi_job(&self, request: &Request, shelves: &[Shelf]) -> Result<Job> {
        let Workshop { settings, runtime, .. } = *self.workshop;
        let mut job = self.job()?;
        let with_project = shelves.len() > 1;
        if with_project {
            job.policy.project = self.project.clone();
        }
        job.env("PI_CODING_AGENT_DIR", &settings.agent_dir);
        job.env("npm_config_ignore_scripts", "true");
        job.env("npm_config_git", "git");
        job.launch.providers = self.registries.loans.clone();

        let local =
            request.source().and_then(|source| source::local_path(source, &settings.home, &self.project));
        job.launch.command = runtime.command();
        job.launch.command.push(request.word().into());
        job.launch.command.extend(request.args.iter().map(|arg| match &local {
            Some(path) if Some(arg.as_str()) == request.source() => path.into(),
            _ => arg.into(),
        }));
        // Left to decide on trust, Pi would load the user's extensions to ask them.
        job.launch.command.push(if with_project { "--approve" } else { "--no-approve" }.into());

        let mut readable = Vec::from_iter(local.filter(|_| request.verb == Verb::Install));
        if matches!(request.verb, Verb::List | Verb::Config) {
            readable.extend(shelves.iter().flat_map(|shelf| shelf.local_packages(&settings.home)));
            readable.extend(shelves.iter().flat_map(Shelf::resource_dirs));
        }
        for shelf in shelves {
            job.launch.shares.extend(shelf.shares(&readable)?);
        }
        for path in
            readable.into_iter().filter(|path| !shelves.iter().any(|shelf| path.starts_with(&shelf.dir)))
        {
            if job.policy.rule_for(&path).is_none_or(|rule| rule.origin == THE_PROJECT) {
                job.policy.grant(path, Access::Read, "a local package");
            }
        }
        // The project's own list is not the user's word, so it opens no private address.
        let named = request
            .source()
            .into_iter()
            .chain(shelves.iter().take(1).flat_map(|shelf| source::listed(&shelf.shown)));
        named
            .filter_map(source::git_url)
            .try_for_each(|url| allow(&mut job.policy, &url, "a git package"))?;
        Ok(job)
    }

    /// A job whose npm reaches the user's registries.
    fn job(&self) -> Result<Job> {
        let mut job = Job::new(self.policy()?);
        self.registries
            .urls
            .iter()
            .try_for_each(|url| allow(&mut job.policy, url, "your npm configuration"))?;
        let home = self.workshop.directory()?;
        std::fs::write(home.join(".npmrc"), &self.registries.npmrc)?;
        job.launch.home = Some(home);
        job.env("npm_config_update_notifier", "false");
        if let Some(file) = &self.registries.authorities {
            job.env("npm_config_cafile", file);
            job.launch.shares.push(Share::read(file));
        }
        Ok(job)
    }

    fn policy(&self) -> Result<Policy> {
        let mut policy = self.workshop.policy(PROFILE, self.workshop.engine)?;
        // Offline mode is about Pi's start-up, but would also turn an update into nothing.
        policy.env.retain(|rule| rule.value != "PI_OFFLINE");
        if policy.access(&self.project) == Access::Read && !is_system(&self.project) {
            policy.grant(&self.project, Access::Hide, THE_PROJECT);
        }
        Ok(policy)
    }
}

const THE_PROJECT: &str = "the project, which lies among the toolchains";

/// Whether npm and git would miss `directory` if it were hidden.
fn is_system(directory: &Path) -> bool {
    let needed = [
        "/etc",
        "/nix",
        "/usr/bin",
        "/usr/include",
        "/usr/lib",
        "/usr/lib64",
        "/usr/libexec",
        "/usr/local/bin",
        "/usr/share",
    ];
    needed
        .map(Path::new)
        .iter()
        .any(|needed| files::within(directory, needed) || files::within(needed, directory))
}

fn allow(policy: &mut Policy, url: &url::Url, origin: &str) -> Result<()> {
    if let (Some(host), Some(port)) = (url.host_str(), url.port_or_known_default()) {
        policy.allow.push(Rule::new(format!("{host}:{port}").parse()?, origin));
    }
    Ok(())
}
