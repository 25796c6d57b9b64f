//! `pis info`

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::options::Options;
use super::report;
use crate::base::{Project, Result, Settings};
use crate::pi::{self, Runtime};
use crate::profile;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

pub fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    let project = Project::current()?;
    let runtime = Runtime::find(settings)?;
    let path = |path: &Path| json!(path.to_string_lossy());
    let mut facts = vec![
        ("version", json!(env!("CARGO_PKG_VERSION"))),
        ("pi_version", json!(runtime.as_ref().map(Runtime::version))),
        ("project", path(&project.root)),
        ("project_key", json!(project.key)),
        ("config_file", path(&settings.config_dir.join("config"))),
        ("dockerfile", path(&pi::setup::dockerfile(settings))),
        ("data_dir", path(&settings.data_dir)),
        ("agent_dir", path(&settings.agent_dir)),
        ("runtime_dir", path(&settings.runtime_dir)),
        ("session_dir", path(&crate::pi::sessions::directory(settings, &project))),
        ("profile", json!(args.options.profile.as_deref().unwrap_or(profile::DEFAULT))),
    ];
    // The paths are of use even where the profile cannot start, as in the home directory.
    match args.options.policy(settings) {
        Ok(policy) => facts.extend([
            ("engine", json!(policy.engine.value)),
            ("engine_origin", json!(policy.engine.origin)),
            ("image", json!(policy.image.value.to_string())),
            ("network", json!(policy.network.value)),
            ("memory_bytes", json!(policy.memory.value)),
            ("cpus", json!(policy.cpus.value)),
            ("private_home", path(&crate::sandbox::private_home(settings, &policy))),
        ]),
        Err(error) => facts.push(("refused", json!(error.message))),
    }
    report::facts(facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(), args.json)
}
