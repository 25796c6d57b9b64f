//! Starting a command under a policy.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::SystemTime;

use walkdir::os::unix::FileTypeExt;

use super::environment::{self, Places};
use super::mount_table::MountTable;
use super::network::{self, Network};
use super::plan::{self, Node, Plan};
use super::protocol::*;
use super::session::Session;
use super::streams::Streams;
use super::trials::{enforces, landlock_abi};
use super::warden::Links;
use super::{Launch, RunDir, Running, Share, Stdio, docker, guard, host, warden};
use crate::bail;
use crate::base::{Context, Project, Result, Settings, files};
use crate::broker::Broker;
use crate::git::config::Config;
use crate::git::{self, Repository};
use crate::profile::{self, Access, Engine, PathAccess, Policy, Rule};

pub const NO_CGROUP: &str = "this machine gives you no cgroup to enforce it";

pub const CGROUP_FIX: &str = "start pis under `systemd-run --user --scope` (before systemd 252, a CPU limit also needs \
    `Delegate=cpu memory pids` in `sudo systemctl edit user@.service`), or use a Docker daemon that runs as root";

/// Where a profile keeps its tool caches for one project.
pub fn private_home(settings: &Settings, policy: &Policy) -> PathBuf {
    settings.homes_dir.join(Project::at(&policy.project).key).join(&policy.name)
}

/// Returns once the command has started.
pub async fn launch(
    settings: &Settings,
    policy: &Policy,
    mut run: RunDir,
    mut launch: Launch,
) -> Result<Running> {
    let gate = launch.gate.take();
    let gate = async { if let Some(gate) = gate { gate.await } else { Ok(()) } };
    if policy.engine.value == Engine::Host {
        run.dismiss_early_jail();
        run.describe(policy, launch.label.take())?;
        gate.await?;
        return host::launch(policy, run, launch);
    }
    let ((), (session, job, fds)) = tokio::try_join!(biased; gate, build(settings, policy, run, launch))?;
    session.start(job, fds).await
}

/// Returns the sandbox ready to start, and the job and descriptors to start it with.
async fn build(
    settings: &Settings,
    policy: &Policy,
    mut run: RunDir,
    mut launch: Launch,
) -> Result<(Session, Job, Vec<OwnedFd>)> {
    let Links { mut warden, mut init, .. } =
        match run.early_jail.take_if(|_| policy.engine.value == Engine::Jail) {
            Some(links) => links,
            None => warden::spawn(policy.engine.value, &mut run)?,
        };
    let writes = policy.writable().next().is_some();
    let survey = (writes && enforces("guard")).then(|| guard::survey(settings, policy)).transpose()?;
    let places = make_places(settings, policy, &run, &mut launch)?;
    let git = LazyLock::new(|| Config::load(&settings.home, Repository::discover(&policy.project).as_ref()));
    let ignores = writes.then(|| git::global_ignores(&git, &settings.home)).flatten();
    launch.shares.extend(ignores.filter(|path| policy.rule_for(path).is_none()).map(Share::read));
    let plan = make_plan(policy, survey.as_ref(), &launch.shares)?;
    plan.mounts.iter().for_each(|mount| tracing::debug!(target = ?mount.target, content = ?mount.content));
    let mut config = network::broker_config(settings, policy, Some(&run));
    (config.providers, config.channel) = (std::mem::take(&mut launch.providers), launch.channel.clone());
    let mut network = Network::new(Broker::new(config), policy)?;
    let interactive = matches!(launch.stdio, Stdio::Inherit);
    let (mut streams, mut fds) = Streams::prepare(std::mem::take(&mut launch.stdio))?;

    let limits = Limits {
        memory: policy.memory.value,
        cpus: Some(policy.cpus.value).filter(|cpus| *cpus < profile::core_count()),
        processes: policy.processes.value,
    };
    let in_container = policy.engine.value == Engine::Container;
    let container = in_container.then(|| container_order(policy, &plan, &places)).transpose()?;
    let spec = Spec {
        profile: policy.name.clone(),
        plan,
        writes,
        programs: launch.programs.take().map(|programs| programs.into_iter().map(Into::into).collect()),
        mirrored: network.mirrored(),
        publishes: !policy.publish.is_empty(),
        streams: streams.kinds,
        limits,
        landlock_abi: landlock_abi(),
    };
    warden.send(&ToWarden::Order(Box::new(Order { limits, survey, container })), &[]);
    init.send(&ToInit::Build(Box::new(spec)), &[]);

    run.describe(policy, launch.label.take())?;
    let environment = environment::compose(settings, policy, &launch, &places, network.broker(), &git)?;
    let job = Job {
        command: launch.command,
        directory: policy.project.clone(),
        env: environment.variables.into_iter().collect(),
        tools: environment.tools,
        fixtures: environment.fixtures,
        foreground: false,
        umask: in_container.then(environment::umask).flatten(),
    };

    let (caps, cgroups) = match warden.next().await? {
        Some((FromWarden::Ready(caps), cgroups)) => (caps, cgroups),
        Some((FromWarden::Failed(error), _)) => return Err(error),
        _ => bail!("the sandbox's warden stopped unexpectedly"; "run `pis doctor`"),
    };
    let (listening, caps, mut handed_out) = match init.next().await? {
        Some((FromInit::Built { listening, caps: seen }, fds)) => (listening, caps | seen, fds),
        Some((FromInit::Failed(error), _)) => return Err(error),
        _ => bail!("the sandbox stopped while it was being built"; "run `pis doctor`"),
    };
    refuse_unenforced_limits(policy, caps)?;
    if let (Some(terminal), Some(master)) =
        (&mut streams.terminal, handed_out.split_off(listening.len()).pop())
    {
        terminal.attach(master.as_fd()).context(|| "cannot set up the terminal")?;
    }
    network.serve(listening.into_iter().zip(handed_out))?;
    fds.extend(cgroups);
    Ok((Session { warden, init, network, streams, run, interactive }, job, fds))
}

/// Creates the private home and the temporary directory, and adds them to the shares.
fn make_places(settings: &Settings, policy: &Policy, run: &RunDir, launch: &mut Launch) -> Result<Places> {
    let private_home = launch.home.take().unwrap_or_else(|| private_home(settings, policy));
    files::create_private_dir(&private_home)?;
    // `pis gc` goes by the time of the project's directory, which no sandbox can set.
    private_home.parent().map(|project| File::open(project)?.set_modified(SystemTime::now()));
    launch.shares.push(Share::write(&private_home));
    let mut tmp = PathBuf::from("/tmp");
    if !plan::has_own_tmp(policy) {
        tmp = run.path().join("tmp");
        files::create_private_dir(&tmp)?;
        launch.shares.push(Share::write(&tmp));
    }
    // Someone who only looks at the host means their own home by `~`.
    let looks_on = policy.writable().next().is_none() && policy.access(&settings.home) == Access::Read;
    Ok(Places {
        home: if looks_on { settings.home.clone() } else { private_home.clone() },
        private_home,
        tmp,
    })
}

fn make_plan(policy: &Policy, survey: Option<&guard::Survey>, shares: &[Share]) -> Result<Plan> {
    let mut policy = std::borrow::Cow::Borrowed(policy);
    if policy.access(Path::new("/")) != Access::Hide {
        // A secret store is as secret under a second mount of its disk.
        let table = MountTable::read()?;
        let hidden = policy.paths.iter().filter(|rule| rule.value.access == Access::Hide);
        let other_names: Vec<_> = hidden.flat_map(|rule| table.other_names(&rule.value.path)).collect();
        other_names.into_iter().for_each(|path| policy.to_mut().grant(path, Access::Hide, "mounted twice"));
    }
    if !enforces("secrets") {
        policy.to_mut().paths.retain(|rule| rule.value.access != Access::Hide);
    }
    let fifos = if landlock_abi() < 2 { fifos_in_named_directories(&policy) } else { Vec::new() };
    fifos.iter().for_each(|fifo| policy.to_mut().grant(fifo, Access::Hide, "a FIFO"));
    let mut plan = plan::plan(&policy, survey, shares, Node::at)?;
    plan.hidden.retain(|path| !fifos.iter().any(|fifo| fifo == path));
    Ok(plan)
}

/// A read-only mount lets a FIFO be written, and before ABI 2 a writable profile has no Landlock to stop that.
fn fifos_in_named_directories(policy: &Policy) -> Vec<PathBuf> {
    let named = |rule: &&Rule<PathAccess>| {
        rule.value.access == Access::Read && !rule.origin.starts_with(profile::OF_THE_HOST)
    };
    let directories = policy.paths.iter().filter(named).filter(|_| policy.writable().next().is_some());
    let entries = directories.flat_map(|rule| walkdir::WalkDir::new(&rule.value.path)).flatten();
    let fifos = entries.filter(|entry| entry.file_type().is_fifo()).map(|entry| entry.path().to_owned());
    fifos.filter(|fifo| policy.access(fifo) == Access::Read).collect()
}

fn container_order(policy: &Policy, plan: &Plan, places: &Places) -> Result<ContainerOrder> {
    let plain = |name: &String| !name.is_empty() && !name.contains([':', '\n']);
    Ok(ContainerOrder {
        endpoint: docker::endpoint()?,
        image: policy.image.value.clone(),
        plan: plan.clone(),
        user_name: std::env::var("USER").ok().filter(plain).unwrap_or("user".into()),
        home: places.home.clone(),
    })
}

/// The built-in limits hold where the machine allows. One that the user set must.
fn refuse_unenforced_limits(policy: &Policy, caps: Caps) -> Result<()> {
    let Policy { memory, cpus, processes, .. } = policy;
    let limits = [
        ("memory", caps.memory, &memory.origin),
        ("CPU", caps.cpus, &cpus.origin),
        ("process", caps.processes, &processes.origin),
    ];
    match limits.into_iter().find(|(_, holds, origin)| !holds && !origin.starts_with(profile::BUILT_IN)) {
        Some((limit, _, origin)) => bail!(
            "{origin} sets a {limit} limit, and {NO_CGROUP}";
            "remove the limit, or {CGROUP_FIX}"
        ),
        None => Ok(()),
    }
}
