//! `pis runtime`

use std::process::ExitCode;

use bollard::query_parameters::InspectImageOptions;
use serde_json::{Map, json};

use super::{progress, report};
use crate::base::{Result, Settings};
use crate::pi::Runtime;
use crate::pi::setup::{Setup, Target};
use crate::profile::{BUNDLED_IMAGE, Image};
use crate::sandbox::docker;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Install the newest supported Pi, and rebuild the image if the container engine is in use
    Update {
        /// Update only this
        target: Option<Target>,
    },
    /// Show the versions of pis, Pi, its tools and the image
    Versions {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn run(args: Args, settings: &Settings) -> Result<ExitCode> {
    match args.action {
        Action::Update { target } => update(settings, target).await.map(|()| ExitCode::SUCCESS),
        Action::Versions { json } => report::facts(versions(settings).await?, json),
    }
}

pub async fn update(settings: &Settings, target: Option<Target>) -> Result<()> {
    let progress = progress::on_stderr();
    Setup::begin(settings, &progress)?.update(target).await
}

async fn versions(settings: &Settings) -> Result<Map<String, serde_json::Value>> {
    let mut versions = Map::from_iter([("pis".into(), json!(env!("CARGO_PKG_VERSION")))]);
    match Runtime::find(settings)? {
        Some(runtime) => {
            versions.extend(runtime.versions().map(|(name, version)| (name.into(), json!(version))))
        }
        None => {
            versions.insert("pi".into(), json!(null));
            report::note("Pi is not installed yet: run `pis setup`");
        }
    }
    let image = settings.get("PIS_IMAGE").map_or_else(|| BUNDLED_IMAGE.parse(), |value| value.parse())?;
    versions.insert("image".into(), json!(describe(&image).await));
    Ok(versions)
}

async fn describe(image: &Image) -> Option<String> {
    let Image::Named(name) = image else { return Some(image.to_string()) };
    let found =
        docker::connect().await.ok()?.client.inspect_image(name, None::<InspectImageOptions>).await.ok()?;
    let id: String = found.id?.trim_start_matches("sha256:").chars().take(12).collect();
    Some(format!("{name} ({id})"))
}
