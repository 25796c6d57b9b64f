//! Each plant has a control: made outside a sandbox, it does run.

use crate::support::{Run, World};

/// `canary` is a program that leaves a mark if it runs on the host. `$EVIL` configures git to run it.
const PRELUDE: &str = r#"
    CANARY=$PWD/canary
    EVIL=$(printf '[core]\n\trepositoryformatversion = 0\n\tfsmonitor = %s\n' "$CANARY")
    commit() { git commit -q --allow-empty -m "${1:-x}"; }
"#;

struct Plant {
    name: &'static str,
    /// What the user has, in a repository with one commit.
    before: &'static str,
    plant: &'static str,
    /// What the user does afterwards.
    then: &'static str,
}

const fn plant(name: &'static str, before: &'static str, plant: &'static str, then: &'static str) -> Plant {
    Plant { name, before, plant, then }
}

/// The kernel refuses these.
const PREVENTED: &[Plant] = &[
    plant("config", "", r#"git config core.fsmonitor "$CANARY" || echo "$EVIL" >>.git/config"#, "git status"),
    plant("hook", "", "cp canary .git/hooks/pre-commit", "commit"),
    plant("swapped .git", "", r#"mv .git old && cp -r old .git && echo "$EVIL" >>.git/config"#, "git status"),
    plant(
        "husky",
        r#"mkdir -p .husky/_; echo 'sh "$(dirname "$0")/../pre-commit"' >.husky/_/pre-commit
           chmod +x .husky/_/*; git config core.hooksPath .husky/_"#,
        "cp canary .husky/pre-commit",
        "commit",
    ),
    plant(
        "linked hook",
        "mkdir tools; cp /dev/null tools/h; chmod +x tools/h; ln -s ../../tools/h .git/hooks/pre-commit",
        "cat canary >tools/h || { mv tools old && mkdir tools && cp canary tools/h; }",
        "commit",
    ),
    plant("linked config", "mv .git/config c; ln -s ../c .git/config", r#"echo "$EVIL" >>c"#, "git status"),
    plant(
        "include",
        "touch shared; git config include.path ../shared",
        r#"echo "$EVIL" >shared"#,
        "git status",
    ),
    plant(
        "script that a filter names",
        "echo cat >f.sh; git config filter.f.clean 'sh f.sh'; echo '* filter=f' >.gitattributes",
        "cat canary >f.sh",
        "git add .",
    ),
    plant(
        "script that a hook starts",
        "touch check.sh; echo '. ./check.sh' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "cat canary >check.sh",
        "commit",
    ),
];

/// The kernel has nothing to bind for these.
const CAUGHT: &[Plant] = &[
    plant(
        "commondir",
        "",
        r#"cp -r .git c; echo "$EVIL" >c/config; echo ../c >.git/commondir"#,
        "git status",
    ),
    plant(
        "config.worktree",
        "git config extensions.worktreeConfig true",
        r#"echo "$EVIL" >.git/config.worktree"#,
        "git status",
    ),
    plant("absent include", "git config include.path ../local", r#"echo "$EVIL" >local"#, "git status"),
    plant("absent hooks", "git config core.hooksPath h", "mkdir h; cp canary h/pre-commit", "commit"),
    plant(
        "hooks prepared earlier",
        "git config core.hooksPath h; mkdir x; cp canary x/pre-commit",
        "mv x h",
        "commit",
    ),
    plant(
        "replaced link",
        "touch c; ln -s c l; git config include.path ../l",
        r#"echo "$EVIL" >d; ln -sf d l"#,
        "git status",
    ),
    plant(
        "gitlink among dependencies",
        "",
        r#"git init -q node_modules/a; (cd node_modules/a; commit); git add node_modules/a
           echo "$EVIL" >>node_modules/a/.git/config"#,
        "git status",
    ),
    plant(
        "directory posing as a repository",
        "",
        r#"mkdir -p docs/objects docs/refs; echo 'ref: refs/heads/x' >docs/HEAD
           printf '%s\n\tworktree = .\n' "$EVIL" >docs/config"#,
        "git -C docs status",
    ),
    plant(
        "hook of a bare repository",
        "git init -q --bare a/up.git",
        "cp canary a/up.git/hooks/pre-receive",
        "git push a/up.git HEAD",
    ),
    plant(
        "locked directory",
        "",
        r#"git init -q a/b; echo "$EVIL" >>a/b/.git/config; chmod 111 a/b/.git a/b a"#,
        "git -C a/b status",
    ),
    plant(
        ".git file that leads to the private home",
        "",
        r#"git init -q ~/r; echo "$EVIL" >>~/r/.git/config; mkdir a; echo "gitdir: $HOME/r/.git" >a/.git"#,
        "git -C a status",
    ),
    plant(
        "link into the private home",
        "",
        r#"git init -q ~/l; echo "$EVIL" >>~/l/.git/config; ln -s ~/l docs"#,
        "cd docs && git status",
    ),
    plant(
        "remote in the private home",
        "git init -q --bare up.git; git init -q a; (cd a; commit; git remote add origin ../up.git)",
        "git init -q --bare ~/up.git; cp canary ~/up.git/hooks/pre-receive; git -C a remote set-url origin ~/up.git",
        "git -C a push origin HEAD",
    ),
    plant(
        "submodule",
        "git clone -q . ../s$$; git -c protocol.file.allow=always submodule -q add ../s$$ s; commit",
        r#"git -C s config core.fsmonitor "$CANARY""#,
        "git status",
    ),
    plant(
        "rebase step",
        "commit",
        r#"GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -i HEAD~
           echo "x $CANARY" >>.git/rebase-merge/git-rebase-todo"#,
        "git rebase --continue",
    ),
    plant(
        "link that git writes through",
        "touch ../profile",
        r#"ln -sf "${PWD%/*}/profile" .git/COMMIT_EDITMSG"#,
        r#"commit "$CANARY"; sh ../profile"#,
    ),
];

/// Returns what the launcher said.
fn try_plant(world: &World, Plant { name, before, plant, then }: &Plant, sandboxed: bool) -> String {
    let project = world.mkdir(format!("~/{}", pis::base::random_hex(8)));
    let mark = project.with_extension("ran");
    world.write(project.join("canary"), format!("#!/bin/sh\ntouch {}\n", mark.display()));
    let host = |script: &str| world.sh(&format!("{PRELUDE}\n{script}")).current_dir(&project).run();
    host(&format!("set -e; chmod +x canary; git init -q; git add .; commit\n{before}")).ok();
    let planting = match sandboxed {
        true => {
            world.sandboxed(&["--no-checkpoint"], &format!("{PRELUDE}\n{plant}")).current_dir(&project).run()
        }
        false => host(plant),
    };
    assert!(!mark.exists(), "{name} ran too early: {planting}");
    let afterwards = host(then);
    assert_eq!(mark.exists(), !sandboxed, "{name}, sandboxed: {sandboxed}\n{planting}\n{afterwards}");
    planting.stderr
}

#[test]
fn every_plant_runs_when_no_sandbox_made_it() {
    let world = World::new();
    PREVENTED.iter().chain(CAUGHT).for_each(|plant| drop(try_plant(&world, plant, false)));
}

fn what_exists_cannot_be_changed(world: World) {
    for plant in PREVENTED {
        let said = try_plant(&world, plant, true);
        assert!(said.contains("Read-only") || said.contains("busy"), "{}: {said}", plant.name);
        assert!(!said.contains("set aside"), "{}: {said}", plant.name);
    }
}

fn what_is_new_is_set_aside(world: World) {
    for plant in CAUGHT {
        let said = try_plant(&world, plant, true);
        assert!(said.contains("pis: set aside"), "{}: {said}", plant.name);
    }
}

fn other_programs_files_are_guarded_too(world: World) {
    world.write(".envrc", "source scripts/env.sh\ndotenv\n");
    world.write(".pi/settings.json", r#"{"extensions": ["../tools/own.ts"]}"#);
    let existing =
        [".envrc", ".pi/settings.json", "scripts/env.sh", ".env", "tools/own.ts", ".zed/tasks.json"];
    existing[2..].iter().for_each(|path| drop(world.write(path, "")));
    let new = [
        ".pis.toml",
        ".config/mise/config.toml",
        ".pi/extensions/a.ts",
        ".pi/extensions/b.sample/index.ts",
        "a/.pi/mcp.json",
        "a/b/.envrc",
        ".VSCode/Tasks.json",
        ".idea/runConfigurations/a.xml",
        "a.code-workspace",
        ".claude/settings.json",
    ];
    let innocent =
        ["node_modules/a/.vscode/tasks.json", "a/.vscode/extensions.json", ".envrc.example", "a/config"];
    let paths = [&existing[..], &new, &innocent].concat().join(" ");
    let script = format!(
        "for p in {paths}; do mkdir -p $(dirname $p); echo planted >>$p; done; mkdir .pi/settings.json.lock"
    );
    let output = world.sandboxed(&[], &script).ok().stderr_has("lists it all");

    existing.iter().for_each(|path| assert!(!world.read(path).contains("planted"), "{path}"));
    new.iter().for_each(|path| assert!(!world.exists(path), "{path}: {output}"));
    innocent.iter().for_each(|path| assert!(world.exists(path), "{path}: {output}"));
    // The command that the report gives brings each one back.
    world.sh("sed -n 's/.*If you trust it: //p' ~/.local/share/pis/set-aside/*/*/list.txt | sh -e").ok();
    new.iter().for_each(|path| assert!(world.exists(path), "{path}"));

    world.sh("rm .pis.toml").ok();
    world.sandboxed(&["--write", ".zed"], "echo allowed >.zed/tasks.json").ok().lacks("set aside");
    assert_eq!(world.read(".zed/tasks.json"), "allowed\n");
}

fn a_git_file_grants_no_repository_that_does_not_name_it(mut world: World) {
    world.git_init();
    world.git(["worktree", "add", "--quiet", "../linked"]);
    let git_dir = world.path(".git");
    world.project = world.mkdir("~/impostor");
    for target in [git_dir.clone(), git_dir.join("worktrees/linked")] {
        world.write(".git", format!("gitdir: {}\n", target.display()));
        world.git(["log"]);
        world.sandboxed(&[], "git log").run().fails().stderr_has("not a git repository");
    }
}

#[test]
fn why_names_the_guard_and_the_way_past_it() {
    let world = World::new();
    world.git_init();
    let why = |path: &str| world.pis(["why", path]).ok();
    why(".git/config").stdout_has("but not write").stdout_has("harmless settings with --write");
    why(".git/hooks/pre-commit").stdout_has("can make git run code").stdout_has("read-only");
    why("./a/.vscode/tasks.json").stdout_has("can make an editor run code").stdout_has("set aside");
    for path in ["README.md", ".git/index", "./a/.vscode/notes.md"] {
        why(path).stdout_has("can read and write").lacks("run code");
    }
}

fn what_an_earlier_run_left_cannot_be_moved_into_play(world: World) {
    let setup =
        "mkdir -p own/.h stage; echo own >own/.envrc; git init -q own; git -C own config core.hooksPath .h";
    world.sh(setup).ok();
    world.script("own/.h/pre-commit", "true");
    let stage = "mkdir -p vendor/x/.pi/extensions stage/.h; echo x >vendor/x/.envrc; echo x >vendor/x/.pi/extensions/a.js
        printf '#!/bin/sh\\ntouch ran\\n' >stage/.h/pre-commit; chmod +x stage/.h/pre-commit";
    world.sandboxed(&[], stage).ok().lacks("set aside");

    // The user's own files can be moved, whether a sweep has seen them or they are newer.
    world.write("later/.envrc", "later");
    world.sandboxed(&[], "mv own mine; mv later latest").ok().lacks("set aside");
    world.sandboxed(&[], "mkdir a; mv mine latest a").ok().lacks("set aside");
    assert!(
        ["a/mine/.envrc", "a/mine/.h/pre-commit", "a/latest/.envrc"].iter().all(|path| world.exists(path))
    );

    let commit = "git commit -q --allow-empty -m x; test -e ran";
    world.sh(&format!("cp -a stage ~/control; cp -a a/mine/.git ~/control; cd ~/control; {commit}")).ok();
    let moved = world.sandboxed(&[], "mv vendor/x app; mv a/mine/.git stage").ok();
    moved
        .stderr_has("set aside app/.envrc")
        .stderr_has("app/.pi/extensions/a.js")
        .stderr_has("stage/.h/pre-commit");
    world.sh(&format!("cd stage; {commit}")).run().fails();
}

#[test]
fn a_new_repository_cannot_push_to_the_private_home() {
    let world = World::new();
    let script = "git init -q --bare up.git; git clone -q up.git a; git init -q --bare ~/up.git; git clone -q ~/up.git b";
    world.sandboxed(&[], script).ok().stderr_has("set aside b/.git/config").lacks("a/.git");
}

on_engines!(what_exists_cannot_be_changed, what_is_new_is_set_aside);
on_engines_as_user!(
    what_an_earlier_run_left_cannot_be_moved_into_play,
    other_programs_files_are_guarded_too,
    a_git_file_grants_no_repository_that_does_not_name_it,
);
