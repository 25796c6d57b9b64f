//! The `host` profile: the command as it is, with the launcher beside it to answer its channel.

use nix::sys::signal::{self, Signal};
use nix::unistd::Pid;
use tokio::net::UnixListener;
use tokio::process::Command;

use super::signals::{self, Signals};
use super::{Launch, Outcome, RunDir, Running, Stdio, sys, terminal};
use crate::base::{Context, Error, Result, text};
use crate::profile::Policy;

/// Runs a command as a shell would, for the same message and status when there is no such command.
const SHELL: [&str; 4] = ["/bin/sh", "-c", "exec \"$@\"", "pis"];

pub fn launch(policy: &Policy, run: RunDir, launch: Launch) -> Result<Running> {
    let program = launch.command.first().ok_or_else(|| Error::new("there is no command to run"))?;
    let mut path = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    if let Some(mut tools) = launch.tools.clone() {
        let link = tools.avoid_colon(&run.short_path(""));
        link.into_iter().try_for_each(|(link, target)| std::os::unix::fs::symlink(target, link))?;
        tools.add_to(&mut path);
    }
    let listener =
        launch.channel.as_ref().map(|_| UnixListener::bind(run.short_path("channel"))).transpose()?;
    let interactive = matches!(launch.stdio, Stdio::Inherit);

    let spawn = |words: &mut dyn Iterator<Item = &std::ffi::OsStr>| {
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(&policy.project).env("PATH", &path).env("PIS_PROFILE", &policy.name);
        command
            .envs(launch.env.iter().cloned())
            .envs(listener.as_ref().map(|_| ("PIS_CHANNEL", run.short_path("channel"))));
        if let Stdio::Fds([stdin, stdout, stderr]) = &launch.stdio {
            command.stdin(stdin.try_clone()?).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        }
        sys::die_with_parent(&mut command);
        command.spawn()
    };
    let mut caught = if interactive {
        Signals::catch(&[&signals::DIRECTED, &signals::KEYBOARD])?
    } else {
        Signals::default()
    };
    let words = || launch.command.iter().map(AsRef::as_ref);
    let child = spawn(&mut words()).or_else(|_| spawn(&mut SHELL.iter().map(AsRef::as_ref).chain(words())));
    let mut child = child.context(|| format!("cannot start {}", text::quoted(program)))?;

    let channel = launch.channel;
    Ok(Running::spawn(run.path().to_owned(), |mut requested| async move {
        let accept = async {
            while let (Some(listener), Some(channel)) = (&listener, &channel) {
                let Ok((stream, _)) = listener.accept().await else { break };
                let _ = channel.send(Box::new(stream)).await;
            }
            std::future::pending::<Signal>().await
        };
        tokio::pin!(accept);
        let status = loop {
            let signal = tokio::select! {
                status = child.wait() => break status?,
                never = &mut accept => never,
                Some(signal) = requested.recv() => signal,
                // The terminal has sent its own to the command already.
                signal = caught.next() => match signals::KEYBOARD.contains(&signal) && terminal::in_foreground() {
                    true => continue,
                    false => signal,
                },
            };
            child.id().map(|pid| signal::kill(Pid::from_raw(pid as i32), signal));
        };
        Ok(Outcome {
            status,
            typed_interrupt: false,
            refused: Vec::new(),
            guard: Default::default(),
            out_of_memory: false,
            vanished: false,
            _run: run,
            _warden: None,
        })
    }))
}
