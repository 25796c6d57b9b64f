//! Building the `project` profile's image from the user's copy of the Dockerfile.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use bollard::Docker;
use bollard::query_parameters::{BuildImageOptionsBuilder, InspectImageOptions};
use futures_util::StreamExt;

use super::defaults;
use crate::bail;
use crate::base::files::{self, CONFIG_LIMIT};
use crate::base::{Context, Error, Result, Settings};
use crate::pi::progress::Progress;
use crate::pi::runtime::Renew;
use crate::profile::Image;

/// How many lines of a failed build are shown.
const TAIL: usize = 8;

/// The name of `image` if it is ours to build. Any other is the user's, and is never replaced.
pub fn own_name(image: &Image) -> Option<&str> {
    match image {
        Image::Named(name) if name == "pis" || name.starts_with("pis:") => Some(name),
        Image::Named(_) | Image::Host => None,
    }
}

pub async fn build(
    settings: &Settings,
    docker: &Docker,
    name: &str,
    renew: Renew,
    progress: &Progress,
) -> Result<()> {
    progress.step(format!("building the image {name}"));
    let dockerfile = defaults::dockerfile(settings);
    let mut options = BuildImageOptionsBuilder::new().t(name).forcerm(true).nocache(renew == Renew::Always);
    let base: Option<String> = settings.get("PIS_BASE_IMAGE").map(|value| value.parse()).transpose()?;
    if let Some(base) = &base {
        options = options.buildargs(&HashMap::from([("BASE", base)]));
    }
    if renew == Renew::Always && was_pulled(docker, base.or(default_base(&dockerfile)?)).await {
        options = options.pull("true");
    }
    // A daemon without its default bridge would leave the build with no network at all.
    if docker.inspect_network("bridge", None).await.is_err() {
        options = options.networkmode("host");
    }

    let context = bollard::body_full(context(&dockerfile)?.into());
    let mut messages = docker.build_image(options.build(), None, Some(context));
    let mut tail = VecDeque::new();
    while let Some(message) = messages.next().await {
        let message = match message {
            Ok(message) => message,
            Err(error) => {
                let lines: String = tail.iter().map(|line| format!("\n  {line}")).collect();
                let cause = match error {
                    bollard::errors::Error::DockerStreamError { error } => error,
                    error => Error::from(error).message,
                };
                bail!("the image {name} did not build: {cause}{lines}"; "it is built from {}", dockerfile.display());
            }
        };
        for line in message.stream.or(message.status).unwrap_or_default().lines().map(str::trim) {
            if !line.is_empty() {
                progress.detail(line);
                tail.push_back(line.to_owned());
                tail.drain(..tail.len().saturating_sub(TAIL));
            }
        }
    }
    Ok(())
}

fn default_base(dockerfile: &Path) -> Result<Option<String>> {
    let text = files::read_text(dockerfile, CONFIG_LIMIT)?.unwrap_or_default();
    Ok(text.lines().find_map(|line| Some(line.trim().strip_prefix("ARG BASE=")?.to_owned())))
}

/// A base that was made on this machine has no newer version to pull.
async fn was_pulled(docker: &Docker, base: Option<String>) -> bool {
    let Some(base) = base else { return false };
    let Ok(image) = docker.inspect_image(&base, None::<InspectImageOptions>).await else { return false };
    // Only the containerd store describes images, and it gives local ones a digest too. So the registry is asked.
    let repository =
        base.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(&*base, |(name, _)| name);
    match image.descriptor.and_then(|descriptor| descriptor.digest) {
        Some(digest) => docker.inspect_registry_image(&format!("{repository}@{digest}"), None).await.is_ok(),
        None => image.repo_digests.is_some_and(|all| !all.is_empty()),
    }
}

/// The Dockerfile's directory, so that it can copy the files beside it.
fn context(dockerfile: &Path) -> Result<Vec<u8>> {
    let directory = dockerfile.parent().unwrap_or(dockerfile);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_dir_all(".", directory).context(|| format!("cannot read {}", directory.display()))?;
    Ok(archive.into_inner()?)
}
