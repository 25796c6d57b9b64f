//! `pis run` behaves as the plain command would, within its profile.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nix::sys::signal::Signal;

use crate::support::{Engine, Run, World, poll, wait_until};

on_engines!(edits_land_on_the_host_owned_by_the_user);
on_engines_as_user!(
    the_exit_status_is_the_commands,
    pipes_and_redirections_work,
    signals_reach_the_command,
    options_add_files_and_variables,
    the_private_home_persists_for_one_project_and_profile,
    a_dev_server_is_reachable_from_the_host_only_when_published,
    unix_sockets_work_inside_and_where_named,
    paths_of_any_shape_work,
    a_command_killed_for_memory_is_explained_as_root,
);

fn edits_land_on_the_host_owned_by_the_user(world: World) {
    world.write("~/.ssh/id_ed25519", "made-up key");
    world.sh("umask 027; pis run -- sh -c 'mkdir d && echo edit >d/new && mv d/new file'").ok();
    let file = world.path("file").metadata().unwrap();
    assert_eq!(
        (world.read("file").as_str(), file.uid(), file.gid()),
        ("edit\n", world.uid.as_raw(), world.gid.as_raw())
    );
    assert_eq!(file.mode() & 0o777, 0o640);

    for script in ["echo x >../beside", "cat ../.ssh/id_ed25519"] {
        world.sandboxed(&[], script).run().fails().lacks("made-up key");
        assert!(!world.exists("~/beside"));
        world.sh(script).ok();
        world.sh("rm -f ../beside").ok();
    }
}

fn the_exit_status_is_the_commands(world: World) {
    world.write("not-a-program", "");
    for profile in ["project", "inspect", "host"] {
        world.sandboxed(&["--profile", profile], "exit 42").run().code(42);
        world.sandboxed(&["--profile", profile], "kill -TERM $$").run().code(143);
        world
            .pis(["run", "--profile", profile, "--", "no-such-command"])
            .run()
            .code(127)
            .stderr_has("not found");
        world.pis(["run", "--profile", profile, "--", "./not-a-program"]).run().code(126);
    }
    world.sandboxed(&["--profile", "nope"], "true").run().code(125).stderr_has("no profile `nope`");
    world.sandboxed(&["--image", "absent:1"], "true").run().code(125).stderr_has("docker pull absent:1");
}

fn pipes_and_redirections_work(world: World) {
    assert_eq!(world.sandboxed(&[], "tr a-z A-Z; echo e >&2").feed("abc").stderr_has("e\n").stdout, "ABC");
    let script = r#"
        seq 300000 | pis run -- cat | tail -n 1
        pis run -- yes | head -n 1
        pis run -- sh -c 'echo 1; echo 2 >/dev/stderr; echo 3' >../both 2>&1; cat ../both
        printf 'a\nb\n' >../lines; { pis run -- sh -c 'read x; echo "in $x"'; cat; } <../lines
        pis run -- echo lost >/dev/full || echo "failed $?""#;
    let output = world.sh(script).ok().stderr_has("No space left");
    assert_eq!(output.stdout, "300000\ny\n1\n2\n3\nin a\nb\nfailed 125\n");
}

fn signals_reach_the_command(world: World) {
    for profile in ["project", "host"] {
        for signal in [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP] {
            let script = format!("trap 'exit 9' {}; echo ready; while :; do sleep 0.05; done", signal as i32);
            let process = world.sandboxed(&["--profile", profile], &script).start();
            process.wait_for("ready");
            process.signal(signal);
            process.wait().code(9);
        }
    }
}

fn options_add_files_and_variables(mut world: World) {
    world.write("~/notes/a", "note");
    world.write("~/.aws/credentials", "made-up secret");
    world.mkdir("~/out");
    world.set_env("MY_SETTING", "x y");
    let script = r#"cp ../notes/a ../out/b && test "$MY_SETTING" = "x y" && ! touch ../notes/c"#;
    let all = ["--read", "../notes", "--write", "~/out", "--env", "MY_SETTING"];
    for left_out in [0, 2, 4] {
        world.sandboxed(&[&all[..left_out], &all[left_out + 2..]].concat(), script).run().fails();
    }
    world.sandboxed(&all, script).ok();
    assert_eq!(world.read("~/out/b"), "note");

    let home = world.sandboxed(&["--read", "~"], "cat ../notes/a ../.aws/credentials; echo ok >file").ok();
    home.stdout_has("note").lacks("made-up secret");
    world.sandboxed(&["--read", "~/absent"], "true").run().code(125).stderr_has("absent");
    world.sandboxed(&["--env", "A=made-up"], "true").run().code(125).lacks("made-up");

    world.write("config/prod.env", "made-up secret");
    world.write(".pis.toml", "[files]\nhide = [\"config/prod.env\"]\n");
    world.sandboxed(&[], "cat config/prod.env; mv config moved").run().fails().lacks("made-up secret");
    assert_eq!(world.read("config/prod.env"), "made-up secret");
}

fn the_private_home_persists_for_one_project_and_profile(world: World) {
    world.sandboxed(&[], "echo cached >~/cache; touch /tmp/scratch").ok();
    world.sandboxed(&[], "cat ~/cache && ! test -e /tmp/scratch").ok().stdout_has("cached");
    assert!(!world.exists("~/cache"));
    world.sandboxed(&["--profile", "worker"], "cat ~/cache").run().fails();
    world.sandboxed(&[], "cat ~/cache").current_dir(world.mkdir("~/other")).run().fails();
}

fn a_dev_server_is_reachable_from_the_host_only_when_published(world: World) {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    world.write("page", "served");
    let script = format!(
        "python3 -m http.server -b 127.0.0.1 {port} 2>/dev/null & until curl -sf localhost:{port}/page; do sleep 0.1; done; cat"
    );
    let fetch = || {
        let mut server = TcpStream::connect(format!("127.0.0.1:{port}")).ok()?;
        server.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        let mut page = String::new();
        server.read_to_string(&mut page).ok().map(|_| page)
    };
    let private = world.sandboxed(&["--profile", "worker"], &script).start();
    private.wait_for("served");
    assert_eq!(fetch(), None);
    private.wait().ok();

    let published = world.sandboxed(&["--profile", "worker", "--publish", &port], &script).start();
    published.wait_for("served");
    assert!(poll(fetch).unwrap().ends_with("served"));
    world.sandboxed(&["--publish", &port], "true").run().code(125).stderr_has("cannot publish");
}

fn unix_sockets_work_inside_and_where_named(mut world: World) {
    let named = world.mkdir("~/run").join("named");
    let _listener = std::os::unix::net::UnixListener::bind(&named).unwrap();
    world.own(&named);
    world.write(
        "sockets.py",
        "import os, socket, threading\n\
         for path in ['in-project', '/tmp/in-tmp', '\\0abstract']:\n\
         \x20   server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()\n\
         \x20   client = socket.socket(socket.AF_UNIX)\n\
         \x20   thread = threading.Thread(target=client.connect, args=[path]); thread.start(); thread.join()\n\
         \x20   client.send(b'x'); assert server.accept()[0].recv(1) == b'x'\n\
         os.remove('in-project')\n\
         server = socket.create_server(('127.0.0.1', 0)); socket.create_connection(server.getsockname(), 5)\n\
         print(socket.socket(socket.AF_UNIX).connect_ex('../run/named'))\n",
    );
    for abi in ["1", "6", "255"] {
        world.set_env("PIS_LANDLOCK_ABI", abi);
        for (path, errno) in [("~/run/named", "0"), ("~/run", "13")] {
            let output = world.sandboxed(&["--profile", "worker", "--read", path], "python3 sockets.py").ok();
            assert_eq!(output.text(), errno, "{path} on ABI {abi}");
        }
    }
}

fn paths_of_any_shape_work(mut world: World) {
    let home = world.mkdir(world.root.join(format!("h o:m,e='é\n\\{}", "/long-name".repeat(20))));
    world.set_env("HOME", &home);
    let project = world.mkdir(home.join("-p \"$x\"\t*"));
    for profile in ["project", "worker", "inspect"] {
        let output = world.sandboxed(&["--profile", profile], "pwd").current_dir(&project).ok();
        assert_eq!(output.stdout, format!("{}\n", project.display()));
    }
    let latin = world.mkdir(home.join(OsStr::from_bytes(b"caf\xe9")));
    let output = world.sandboxed(&[], "touch file").current_dir(&latin).run();
    match world.engine {
        Engine::Container => drop(output.code(125).stderr_has("not UTF-8").stderr_has("--engine jail")),
        _ => assert!(output.ok().status.success() && latin.join("file").exists()),
    }
}

fn a_command_killed_for_memory_is_explained_as_root(world: World) {
    let mut world = World::of(crate::support::User::Root).on(world.engine);
    world.set_env("PIS_MEMORY", "64m");
    world.sandboxed(&[], "head -c 200m /dev/zero | tail").run().code(137).stderr_has("memory limit");
}

#[test]
fn a_limit_that_cannot_be_enforced_stops_the_launch() {
    let mut world = World::new();
    let caps = world.pis(["doctor", "--json", "--profile", "project"]).run().stdout;
    world.set_env("PIS_MEMORY", "1g");
    let output = world.sandboxed(&[], "true").run();
    assert_eq!(output.stderr.contains("no cgroup"), caps.contains("uncapped"), "{}", output.stderr);
}

#[test]
fn dangerous_directories_are_refused() {
    let world = World::new();
    for directory in [
        "/".into(),
        world.home.clone(),
        world.mkdir(world.agent_dir()),
        world.mkdir("~/.ssh"),
        world.mkdir("~/.pi/agent"),
    ] {
        world
            .sandboxed(&[], "true")
            .current_dir(&directory)
            .run()
            .code(125)
            .stderr_has("a project's directory");
    }
}

#[test]
fn git_failing_in_a_subdirectory_is_explained() {
    let world = World::new();
    world.git_init();
    let status = world.sandboxed(&[], "git status").current_dir(world.mkdir("part")).run();
    status.code(128).stderr_has("the top of the repository");
}

#[test]
fn the_command_may_use_the_same_cores_as_its_launcher() {
    let (world, script) = (World::new(), "grep Cpus_allowed: /proc/self/status");
    let outside = world.sh(script).ok().text();
    (0..20).for_each(|_| assert_eq!(world.sandboxed(&[], script).ok().text(), outside));
}

#[test]
fn a_warden_that_is_not_needed_is_reaped() {
    let world = World::new().on(Engine::Container);
    let process = world.sandboxed(&[], "echo up; read line").start();
    process.wait_for("up");
    let children =
        || world.command("ps").args(["-o", "stat=", "--ppid", &process.pid().to_string()]).ok().text();
    wait_until("only the container's warden is left", || children().lines().count() == 1);
}
