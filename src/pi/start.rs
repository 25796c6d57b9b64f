//! The one way to start Pi.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::bridge::{self, Handler, Server};
use super::guide::Guide;
use super::view::View;
use super::{Route, Running, Runtime, args, caches, credentials, paths, sessions};
use crate::base::{Context, Project, Result, Settings, files, text};
use crate::profile::{Access, Engine, NetworkMode, Policy};
use crate::sandbox::{self, Launch, RunDir, Share, Stdio, Tools};

/// What one Pi needs besides its policy.
#[derive(Default)]
pub struct Agent {
    /// Pi's own arguments, which the policy may refuse.
    pub args: Vec<OsString>,
    /// Where not the project's.
    pub session_dir: Option<PathBuf>,
    /// What `pis ps` and `pis operator` call it.
    pub label: Option<String>,
    pub stdio: Stdio,
    pub handlers: Vec<Arc<dyn Handler>>,
    /// The private home, where not the profile's.
    pub home: Option<PathBuf>,
    /// If set, Pi sends no request to any other model or at any other level.
    pub route: Option<Route>,
    pub env: Vec<(OsString, OsString)>,
    pub shares: Vec<Share>,
    /// Where one has been made already.
    pub run: Option<RunDir>,
}

pub async fn start(settings: &Settings, runtime: &Runtime, policy: &Policy, agent: Agent) -> Result<Running> {
    args::check(policy, &agent.args)?;
    paths::check_own(settings)?;
    paths::check_project(&policy.project)?;
    let run = agent.run.map_or_else(|| RunDir::create(settings), Ok)?;
    let bridge = install_bridge(settings)?;
    let session_dir = match agent.session_dir {
        Some(directory) => files::create_private_dir(&directory).map(|()| files::resolve(&directory))?,
        None => sessions::prepare(settings, &Project::at(&policy.project))?,
    };
    let interactive = matches!(agent.stdio, Stdio::Inherit);
    let mut launch = Launch {
        command: runtime.command(),
        label: agent.label.or(Some("pi".into())),
        tools: Some(Tools::last(runtime.bin_dir())),
        shares: agent.shares,
        home: agent.home,
        stdio: agent.stdio,
        ..Launch::default()
    };
    set(&mut launch, "PI_CODING_AGENT_DIR", &settings.agent_dir);
    set(&mut launch, "PI_CODING_AGENT_SESSION_DIR", &session_dir);
    set(&mut launch, "PIS_PROJECT", &policy.project);
    // `pis runtime update` is the way to a newer Pi.
    set(&mut launch, "PI_SKIP_VERSION_CHECK", "1");
    // With this token a terminal would later resume the session with a bare `pi`.
    set(&mut launch, "OSC7577_TOKEN", "");

    let mut widened = policy.clone();
    let (view, notices) = if policy.engine.value == Engine::Host {
        use_host_caches(settings, &run, &mut launch)?;
        let links = sessions::set_aside_links(&session_dir)?;
        (
            None,
            Vec::from_iter(
                links.iter().map(|path| format!("{} is no session file, and was set aside", path.display())),
            ),
        )
    } else {
        launch.shares.extend([Share::read(&bridge), Share::plain(session_dir)]);
        let route = agent.route.iter().flat_map(Route::args);
        let chosen = args::providers(&Vec::from_iter(route.chain(agent.args.iter().cloned())));
        let view = confine(settings, runtime, &mut widened, &run, &mut launch, &chosen)?;
        let notices = [view.notices.clone(), out_of_reach(settings, &widened, &agent.args)].concat();
        (Some(view).filter(|_| interactive), notices)
    };
    launch.env.extend(agent.env);

    let guide: Arc<dyn Handler> = Arc::new(Guide::new(policy, &settings.home, notices.clone()));
    let hold = agent.route.clone().map(Route::hold);
    let server = Server::new([guide].into_iter().chain(hold).chain(agent.handlers).collect());
    let (channel, connections) = mpsc::channel(1);
    if !args::is_command(&agent.args) {
        launch.command.extend(args::forced(policy, &bridge, server.tool_names()));
        launch.command.extend(agent.route.iter().flat_map(Route::args));
        launch.channel = Some(channel);
        if policy.engine.value != Engine::Host {
            // The bridge turns it on, at less cost.
            set(&mut launch, "NODE_USE_ENV_PROXY", "bridge");
        }
    }
    launch.command.extend(agent.args);

    server.launching(&run)?;
    let sandbox = sandbox::launch(settings, &widened, run, launch).await?;
    Ok(Running::new(sandbox, server, connections, view, notices, runtime.clone()))
}

/// Gives the sandbox what Pi needs: the runtime, caches, stand-ins for credentials, and the view.
/// `chosen` are the providers that its arguments name.
fn confine(
    settings: &Settings,
    runtime: &Runtime,
    policy: &mut Policy,
    run: &RunDir,
    launch: &mut Launch,
    chosen: &[String],
) -> Result<View> {
    launch.shares.extend(runtime.roots().into_iter().map(Share::read));
    launch.programs = (!policy.shell.value).then(|| runtime.programs());
    launch.tmp_caches = caches::NAMES.map(Into::into).into();
    caches::plant(settings, launch.home.get_or_insert_with(|| sandbox::private_home(settings, policy)))?;
    if policy.network.value != NetworkMode::Public {
        // Pi's own look for news would be reported as a refusal.
        set(launch, "PI_OFFLINE", "1");
    }

    let lent = credentials::lend(settings, policy, runtime)?;
    let mut view = View::build(settings, policy, run.path().join("agent"), &lent.files)?;
    let is_chosen = |id: &str| chosen.iter().any(|one| one == id) || view.default_provider() == Some(id);
    let missed = Vec::from_iter(lent.missed(is_chosen).map(ToString::to_string));
    view.notices.extend([lent.faults.clone(), missed].concat());
    view.faults.extend(lent.faults);
    launch.shares.push(Share { target: settings.agent_dir.clone(), ..Share::write(&view.path) });
    launch.env.extend(lent.env);
    launch.providers = lent.providers;
    Ok(view)
}

/// Notices for the files in `args` that exist, but that Pi will report as missing.
fn out_of_reach(settings: &Settings, policy: &Policy, args: &[OsString]) -> Vec<String> {
    let named =
        args::files(args).map(|path| files::resolve(&files::expand(path, &settings.home, &policy.project)));
    let is_ours = |path: &PathBuf| settings.own_dirs().iter().any(|own| files::within(path, own));
    let unseen = named.filter(|path| policy.access(path) == Access::Hide && !is_ours(path) && path.exists());
    let notice = |path| format!("the sandbox cannot read {path}: `pis why {path}` says how to change that");
    unseen.map(text::quoted).map(notice).collect()
}

/// Pi runs the code that it finds cached in `$TMPDIR`, and a sandbox may have been given the usual one.
fn use_host_caches(settings: &Settings, run: &RunDir, launch: &mut Launch) -> Result<()> {
    let tmp = run.path().join("tmp");
    files::create_private_dir(&tmp)?;
    for name in caches::NAMES {
        let cache = settings.data_dir.join("host-cache").join(name);
        files::create_private_dir(&cache)?;
        std::os::unix::fs::symlink(&cache, tmp.join(name))
            .context(|| format!("cannot link {}", cache.display()))?;
    }
    set(launch, "TMPDIR", tmp);
    Ok(())
}

/// One path for each version, since Node's cache of compiled code gains an entry for each path.
fn install_bridge(settings: &Settings) -> Result<PathBuf> {
    let directory = settings.data_dir.join("bridge").join(&text::sha256(bridge::SOURCE)[..16]);
    let file = directory.join("pis.mjs");
    if !file.exists() {
        files::create_private_dir(&directory)?;
        // Were a second launch to replace the file, the first one's share of it would be stale.
        let draft = tempfile::NamedTempFile::new_in(&directory)?.into_temp_path();
        files::write_atomic(&draft, bridge::SOURCE)?;
        let _ = draft.persist_noclobber(&file);
    }
    Ok(file)
}

fn set(launch: &mut Launch, name: &str, value: impl Into<OsString>) {
    launch.env.push((name.into(), value.into()));
}
