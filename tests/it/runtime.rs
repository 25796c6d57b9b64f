//! The managed runtime: where its parts come from, and that no failed update harms it.
//!
//! These tests are about the installing, so a small package stands in for Pi's download.
//! `setup` installs the real one.

use std::env::consts::ARCH;
use std::path::PathBuf;

use nix::sys::signal::{Signal, killpg};
use pis::base::Settings;
use pis::pi::Runtime;
use serde_json::json;

use crate::support::{Downloads, Output, Run, World, services, wait_until};

/// A user with no runtime, whose `PATH` leads to a good Node, rg and fd.
fn newcomer() -> (World, Downloads) {
    let mut world = World::new();
    let downloads = Downloads::start(&world);
    world.unset_env("PIS_RUNTIME_DIR");
    world.set_env(
        "PATH",
        format!("{}:{}:/usr/bin:/bin", world.bin.display(), services::runtime_bin().display()),
    );
    world.set_env("npm_config_registry", &downloads.url);
    world.set_env("PIS_PI_PACKAGE", "small-pi");
    publish_pi(&world, &downloads, "1.11.0", "");
    (world, downloads)
}

fn publish_pi(world: &World, downloads: &Downloads, version: &str, code: &str) {
    let scripts = json!({"postinstall": "touch \"$HOME/script-ran\""});
    let manifest =
        json!({"name": "small-pi", "version": version, "bin": {"pi": "cli.js"}, "scripts": scripts});
    downloads.publish(world, manifest, &[("cli.js", &format!("{code}console.log('{version}')"))]);
}

fn update(world: &World) -> Output {
    world.pis(["runtime", "update", "host"]).run()
}

fn runtime(world: &World) -> Runtime {
    Runtime::find(&Settings::for_home(&world.home)).unwrap().unwrap()
}

fn pi_version(world: &World, runtime: &Runtime) -> String {
    let command = runtime.command();
    world.command(&command[0]).args(&command[1..]).ok().text()
}

fn releases(world: &World) -> Vec<PathBuf> {
    world.data_dir().join("runtime/store").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn shim(world: &World, path: PathBuf, name: &str) {
    world.script(path, &format!("exec {}/{name} \"$@\"", services::runtime_bin().display()));
}

#[test]
fn a_failed_or_killed_update_leaves_the_old_runtime() {
    let (world, downloads) = newcomer();
    let left_by_shell_pis = world.write(world.data_dir().join("runtime/node_modules/.bin/pi"), "old");
    update(&world).ok().stderr_has("pi 1.11.0");
    assert!(!world.exists("~/script-ran") && left_by_shell_pis.exists());

    publish_pi(&world, &downloads, "2.0.0", "");
    update(&world).code(125).stderr_has("Pi 2.0.0 is not supported");
    publish_pi(&world, &downloads, "1.12.0", "throw 'broken';");
    update(&world).code(125).stderr_has("Pi 1.12.0 does not start");
    assert_eq!(releases(&world).len(), 1);

    let stalled =
        world.pis(["runtime", "update"]).env("npm_config_registry", downloads.stalled_url()).start();
    wait_until("npm asks", || downloads.requests().contains("/stalled/"));
    killpg(stalled.pid(), Signal::SIGKILL).unwrap();
    stalled.wait().fails();
    assert_eq!(pi_version(&world, &runtime(&world)), "1.11.0");

    publish_pi(&world, &downloads, "1.13.0", "");
    world.pis(["update"]).ok();
    assert_eq!(world.pis(["runtime", "versions", "--json"]).ok().json()["pi"], "1.13.0");
    assert_eq!(releases(&world).len(), 1);
}

#[test]
fn a_release_in_use_outlives_an_update() {
    let (world, downloads) = newcomer();
    update(&world).ok();
    let in_use = runtime(&world);
    publish_pi(&world, &downloads, "1.12.0", "");
    update(&world).ok();
    assert_eq!(pi_version(&world, &in_use), "1.11.0");
    assert_eq!(pi_version(&world, &runtime(&world)), "1.12.0");

    drop(in_use);
    update(&world).ok();
    assert_eq!(releases(&world).len(), 1);
}

#[test]
fn two_set_ups_at_once_install_once() {
    let (world, _downloads) = newcomer();
    let setups = [world.pis(["setup"]).start(), world.pis(["setup"]).start()];
    let said = setups.map(|setup| setup.wait().ok().stderr).concat();
    assert_eq!(said.matches("installing small-pi").count(), 1, "{said}");
    assert_eq!(pi_version(&world, &runtime(&world)), "1.11.0");
}

#[test]
fn a_damaged_runtime_is_named_and_mended() {
    let (world, _downloads) = newcomer();
    update(&world).ok();
    world.write(world.data_dir().join("runtime/current"), "{\"version\": 1, ");
    world.pis(["runtime", "versions"]).run().code(125).stderr_has("pis runtime update");
    update(&world).ok();
    std::fs::remove_file(runtime(&world).node()).unwrap();
    world.pis(["setup"]).ok();
    assert_eq!(pi_version(&world, &runtime(&world)), "1.11.0");
}

#[test]
fn the_named_node_is_copied_or_refused() {
    let (mut world, _downloads) = newcomer();
    world.set_env("PIS_NODE", "~/manager/node");
    world.script("~/manager/node", "echo v20.1.0");
    update(&world).code(125).stderr_has("PIS_NODE: Node 20.1.0 is too old");

    shim(&world, world.path("~/manager/node"), "node");
    update(&world).ok();
    world.sh("rm -r ~/manager").ok();
    let runtime = runtime(&world);
    assert_eq!(pi_version(&world, &runtime), "1.11.0");
    for program in runtime.programs() {
        world.command("ldd").arg(program).run().lacks(services::runtime_dir().to_str().unwrap());
    }
}

#[test]
fn official_releases_replace_unusable_programs_if_the_checksum_holds() {
    let (mut world, downloads) = newcomer();
    world.script(world.bin.join("node"), "echo v20.1.0");
    for name in ["rg", "fd", "micromamba"] {
        world.script(world.bin.join(name), "exit 1");
    }
    world.set_env("PIS_NODE_MIRROR", format!("{}/node/", downloads.url));
    world.set_env("PIS_TOOLS_MIRROR", &downloads.url);

    for (program, repository, release, tag) in [
        ("rg", "BurntSushi/ripgrep", "ripgrep-15.2.0", "15.2.0"),
        ("fd", "sharkdp/fd", "fd-v10.4.2", "v10.4.2"),
    ] {
        let name = format!("{release}-{ARCH}-unknown-linux-musl");
        let source = world.mkdir(world.root.join(&name));
        std::os::unix::fs::symlink(services::runtime_bin().join(program), source.join(program)).unwrap();
        downloads.archive(&world, &source, &format!("{repository}/releases/download/{tag}/{name}.tar.gz"));
    }
    let name = format!("node-v24.1.0-linux-{}", if ARCH == "aarch64" { "arm64" } else { "x64" });
    shim(&world, world.root.join(&name).join("bin/node"), "node");
    let archive = downloads.archive(&world, &world.root.join(&name), &format!("node/v24.1.0/{name}.tar.gz"));
    let list_sum = |sum: &str| {
        let sums = format!("{0}  {name}.tar.xz\n{sum}  {name}.tar.gz\n", "1".repeat(64));
        world.write(downloads.dir.join("node/latest-v24.x/SHASUMS256.txt"), sums);
    };

    list_sum(&"0".repeat(64));
    update(&world).code(125).stderr_has("is too old").stderr_has("does not match its checksum");
    assert!(releases(&world).is_empty());
    list_sum(&pis::base::text::sha256(std::fs::read(archive).unwrap()));
    update(&world).ok();
    assert_eq!(pi_version(&world, &runtime(&world)), "1.11.0");
}

#[test]
fn a_program_that_needs_this_machines_libraries_is_the_last_resort() {
    let (world, _downloads) = newcomer();
    world.write("~/private.c", "int private(void) { return 0; }");
    world.write("~/rg.c", "#include <stdio.h>\nint private(void);\nint main(void) { puts(\"ripgrep 1.2.3\"); return private(); }");
    world.script(world.bin.join("micromamba"), "exit 1");
    let compile = "cd && gcc -shared -o libprivate.so private.c && gcc -o \"$0\" rg.c -L. -lprivate -Wl,-rpath,\"$HOME\"";
    let put_first_on_path = || world.sh(compile).arg(world.bin.join("rg")).ok();

    put_first_on_path();
    update(&world).ok().stderr_has("rg 1.2.3").stderr_has("it needs this machine's libprivate.so");
    std::fs::remove_file(world.bin.join("rg")).unwrap();
    update(&world).ok().lacks("rg 1.2.3");
    put_first_on_path();
    update(&world).ok().lacks("rg 1.2.3");
}

#[test]
fn a_custom_pi_is_used_only_if_it_is_supported() {
    let mut world = World::new();
    world.set_env("PIS_PI_CMD", world.write("~/pi/dist/cli.js", ""));
    for (version, status, said) in [("1.12.3", 0, ""), ("0.80.0", 125, "Pi 0.80.0 is not supported")] {
        world.write(
            "~/pi/package.json",
            json!({"version": version, "bin": {"pi": "dist/cli.js"}}).to_string(),
        );
        let output = world.pis(["runtime", "versions"]).run().code(status).stderr_has(said);
        assert_eq!(output.stdout.contains(version), status == 0);
    }
    world.set_env("PIS_PI_CMD", world.script("~/wrapper", "echo 0.80.0"));
    world.pis(["doctor", "--profile", "operator"]).run().fails().stdout_has("Pi 0.80.0 is not supported");
}

#[test]
fn a_launch_finishes_a_set_up_that_stopped_and_follows_a_new_package() {
    let (mut world, downloads) = newcomer();
    world.set_env("PIS_ENGINE", "container");
    world.set_env("PIS_IMAGE", "no-such-image");
    world.pis(["setup"]).run().code(125).stderr_has("no-such-image");
    world.write(world.agent_dir().join("settings.json"), "{");
    world
        .pis(["host", "-p", "go"])
        .ok()
        .stderr_has("setting up")
        .stderr_has("not a JSON object")
        .stdout_has("1.11.0");
    assert_eq!(world.pis(["host", "-p", "go"]).ok().stderr, "");

    publish_pi(&world, &downloads, "1.12.0", "");
    world.pis(["host", "-p", "go"]).env("PIS_PI_PACKAGE", "small-pi@1.12.0").ok().stdout_has("1.12.0");
}

#[test]
fn a_full_disk_is_not_taken_for_a_missing_node() {
    let (mut world, _downloads) = newcomer();
    world.set_env("PIS_RUNTIME_DIR", world.mkdir("~/small"));
    let script = r#"mount -t tmpfs -o size=64k none "$PIS_RUNTIME_DIR" && pis runtime update host"#;
    let output = world.command("unshare").args(["--map-root-user", "--mount", "sh", "-c", script]).run();
    output.code(125).stderr_has("No space left").stderr_has("free some space").lacks("conda-forge");
}
