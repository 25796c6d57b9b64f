//! The plan and the limits, in Docker's terms.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig, Mount,
    MountType,
};
use nix::unistd::{getgid, getgroups, getuid};

use super::{ROLE, SOCKET};
use crate::base::{Context, Error, Result};
use crate::profile::Image;
use crate::sandbox::docker::Daemon;
use crate::sandbox::mount_table::MountTable;
use crate::sandbox::plan::{Content, Plan};
use crate::sandbox::protocol::{ContainerOrder, Limits};
use crate::sandbox::sys;

/// Holds init, its libraries and its socket.
pub const OWN_DIRECTORY: &str = "/.pis";
const HOSTS: &str = "127.0.0.1 localhost pis\n::1 localhost\n";

/// By target: the source, and whether it is writable.
type Binds = BTreeMap<PathBuf, (PathBuf, bool)>;

pub fn is_loader(library: &Path) -> bool {
    library.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"))
}

/// Also makes the files in `run_dir` that the container mounts.
pub fn body(
    image: &str,
    run_dir: &Path,
    order: &ContainerOrder,
    limits: Limits,
    daemon: &Daemon,
) -> Result<ContainerCreateBody> {
    let rootless = daemon.rootless;
    // A rootless daemon maps root inside to the user outside.
    let (uid, gid) = if rootless { (0, 0) } else { (getuid().as_raw(), getgid().as_raw()) };
    let groups = if rootless { Vec::new() } else { getgroups()? };

    let mut binds = planned(&order.plan, run_dir)?;
    add_init(&mut binds, run_dir, &order.image)?;
    if order.image != Image::Host {
        // Programs look themselves up in both, and a container with no network gets no hosts file.
        let home = order.home.to_string_lossy().replace([':', '\n'], "_");
        let users = format!("{}:x:{uid}:{gid}::{home}:/bin/sh\nroot:x:0:0::/root:/bin/sh\n", order.user_name);
        for (name, text) in [("passwd", users.as_str()), ("hosts", HOSTS)] {
            std::fs::write(run_dir.join(name), text)?;
            binds.entry(Path::new("/etc").join(name)).or_insert((run_dir.join(name), false));
        }
    }
    let scratch = order.plan.mounts.iter().filter(|mount| mount.content == Content::Scratch);
    let scratch =
        scratch.map(|mount| Ok((utf8(&mount.target)?, "rw,exec,nosuid,nodev,mode=1777".to_owned())));
    let strings = |words: &[&str]| Some(words.iter().map(|word| word.to_string()).collect());

    let host_config = HostConfig {
        mounts: Some(
            binds
                .iter()
                .map(|(target, (source, writable))| bind(&daemon.path_of(source), target, *writable))
                .collect::<Result<_>>()?,
        ),
        tmpfs: Some(scratch.collect::<Result<_>>()?),
        readonly_rootfs: Some(true),
        cap_drop: strings(&["ALL"]),
        // Init puts the command under our own filter. Docker's would keep it from supervising, and
        // SELinux would need the project relabelled.
        security_opt: strings(&["no-new-privileges", "seccomp=unconfined", "label=disable"]),
        network_mode: Some("none".into()),
        ipc_mode: Some("private".into()),
        // Init reads its limits at the top of /sys/fs/cgroup, which a daemon's default may make the host's.
        cgroupns_mode: Some(HostConfigCgroupnsModeEnum::PRIVATE),
        // Under `userns-remap`, new files would belong to nobody that the user knows.
        userns_mode: (!rootless).then(|| "host".into()),
        group_add: Some(groups.iter().map(ToString::to_string).collect()),
        memory: Some(limits.memory as i64),
        memory_swap: Some(limits.memory as i64),
        nano_cpus: limits.cpus.map(|cpus| (cpus * 1e9) as i64),
        pids_limit: Some(limits.processes as i64),
        shm_size: Some(limits.memory as i64 / 2),
        auto_remove: Some(true),
        init: Some(false),
        log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
        ..Default::default()
    };
    Ok(ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: Some(own_command_in(&order.image)),
        cmd: strings(&[ROLE]),
        user: Some(format!("{uid}:{gid}")),
        hostname: Some("pis".into()),
        working_dir: Some("/".into()),
        // Even the `none` network takes the daemon a tenth of a second to set up.
        network_disabled: Some(true),
        // Init ignores SIGTERM, so a daemon that is stopping would wait for nothing.
        stop_signal: Some("SIGKILL".into()),
        healthcheck: Some(HealthConfig { test: strings(&["NONE"]), ..Default::default() }),
        labels: Some([("pis.run".to_owned(), utf8(run_dir)?)].into()),
        host_config: Some(host_config),
        ..Default::default()
    })
}

fn planned(plan: &Plan, run_dir: &Path) -> Result<Binds> {
    let table = MountTable::read()?;
    let mut binds = Binds::new();
    for (index, mount) in plan.mounts.iter().enumerate().skip(1) {
        let around = mount.target.parent().and_then(|parent| plan.enclosing(parent));
        if let Some(around) = around.filter(|around| around.content == Content::Empty)
            && let Some((mask, _)) = binds.get(&around.target)
        {
            let point = mask.join(mount.target.strip_prefix(&around.target)?);
            std::fs::create_dir_all(if mount.is_directory() {
                &point
            } else {
                point.parent().unwrap_or(mask)
            })?;
            if !mount.is_directory() {
                std::fs::write(point, "")?;
            }
        }
        let (source, writable) = match &mount.content {
            Content::Host { source, writable, .. } => (source.clone(), *writable),
            Content::Blank => ("/dev/null".into(), false),
            // Not a tmpfs, which Podman fills with what it covers.
            Content::Empty => {
                let mask = run_dir.join(format!("mask-{index}"));
                std::fs::create_dir(&mask)?;
                (mask, false)
            }
            Content::Scratch | Content::Link(_) | Content::Processes | Content::Devices => continue,
        };
        // Before version 25, Docker leaves what is mounted inside a read-only bind writable.
        for inner in table.below(&source).filter(|_| !writable) {
            let target = mount.target.join(inner.strip_prefix(&source)?);
            if plan.enclosing(&target) == Some(mount) && inner.exists() {
                binds.insert(target, (inner.to_owned(), false));
            }
        }
        binds.insert(mount.target.clone(), (source, writable));
    }
    Ok(binds)
}

/// The command that starts this binary in a container. In a foreign image it runs on the host's own
/// loader and libraries, which may be newer than the image's.
pub fn own_command_in(image: &Image) -> Vec<String> {
    let loader = libraries(image).find(|library| is_loader(library));
    let loader = loader.map(|loader| {
        [own_path(&loader).display().to_string(), "--library-path".into(), OWN_DIRECTORY.into()]
    });
    loader.into_iter().flatten().chain([format!("{OWN_DIRECTORY}/pis")]).collect()
}

fn libraries(image: &Image) -> impl Iterator<Item = PathBuf> {
    sys::loaded_libraries().into_iter().filter(|_| *image != Image::Host)
}

fn own_path(file: &Path) -> PathBuf {
    Path::new(OWN_DIRECTORY).join(file.file_name().unwrap_or_default())
}

fn add_init(binds: &mut Binds, run_dir: &Path, image: &Image) -> Result<()> {
    let program = std::env::current_exe().and_then(|path| path.canonicalize());
    let program =
        program.context(|| "cannot find this program's file").hint(|| "it was replaced; start it again")?;
    binds.insert(own_path("pis".as_ref()), (program, false));
    for file in libraries(image).chain([run_dir.join(SOCKET)]) {
        binds.insert(own_path(&file), (file.canonicalize()?, false));
    }
    Ok(())
}

fn bind(source: &Path, target: &Path, writable: bool) -> Result<Mount> {
    Ok(Mount {
        typ: Some(MountType::BIND),
        source: Some(utf8(source)?),
        target: Some(utf8(target)?),
        read_only: Some(!writable),
        ..Default::default()
    })
}

fn utf8(path: &Path) -> Result<String> {
    let refusal = || {
        Error::new(format!("Docker cannot mount {}: its name is not UTF-8", path.display()))
            .hint("use --engine jail")
    };
    path.to_str().map(str::to_owned).ok_or_else(refusal)
}
