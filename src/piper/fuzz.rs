//! Fuzz targets for Pied Piper's files, and for what Piper writes.

use std::path::{Component, Path};

use super::config::{Config, Limits, Roles};
use super::state::{Change, Scope};
use super::{delivery, view};
use crate::base::fuzz::Target;

pub const TARGETS: &[Target] = &[
    Target {
        name: "piedpiper-toml",
        seeds: &[
            "version = 1\nsetup = [['a']]\nkeep = ['b']\n[checks.c]\nrun = ['d']\ntimeout = '1h 5m'\n",
            "copy = ['.env']\nroles.worker = 'host'\nlimits.run = '1s'\n",
        ],
        check: project_file,
    },
    Target { name: "scope", seeds: &["./a//b/.\nc/\n*", "a/../b\n.git"], check: scope },
    Target { name: "title", seeds: &["Fixes #1, GH-2 and a/issues/3, @a [skip ci]\n\u{1b}"], check: title },
    Target { name: "state", seeds: &[STATE], check: state },
];

const STATE: &str = r#"{"version":3,"id":"change-a","created":1,"directory":[47,255],"max_workers":2,"max_cost":1.5,
"mode":{"name":"m","piper":{"provider":"p","model":"a"},"worker":{"provider":"p","model":"b","thinking":"low"}},
"branch":{"name":"b","worktree":"/w","common_dir":"/g","base":"main","base_commit":"a","head":"b","checked_out":"b"},
"brief":{"revision":1,"goal":"g"},"plan":{"revision":1,"items":[{"id":"a","text":"t","status":"in_progress"}]},
"piper_usage":{"tokens":1,"cost":0.5},"checks":{"c":{"head":"b","command":["c"]}},"review_required":true,"runs":[
{"id":"run-a","role":"writer","title":"t","scope":["a"],"profile":"w","state":"running","step":"s","started":1,"bench":0,
"usage":{"tokens":1000,"cost":0},"result":{"id":"result-a","commit":"c","state":"pending"},"imported":false},
{"id":"run-b","role":"writer","title":"t","scope":["b"],"profile":"w","state":"queued","step":"",
"usage":{"tokens":0,"cost":0},"imported":false}]}"#;

/// A repository's file chooses no access, and no check's ID leads out of a directory.
fn project_file(input: &[u8]) {
    match Config::parse_project("file", &String::from_utf8_lossy(input)) {
        Ok(config) => {
            assert!(
                config.roles == Roles::default()
                    && config.limits == Limits::default()
                    && config.copy.is_empty()
            );
            assert!(
                config
                    .checks
                    .iter()
                    .all(|(id, check)| !id.contains(['/', '.', '`']) && !check.timeout.is_zero())
            );
        }
        Err(error) => assert!(error.message.starts_with("file"), "{error}"),
    }
}

fn scope(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let Ok(scope) = Scope::parse(&Vec::from_iter(text.split('\n'))) else { return };
    for path in scope.paths() {
        assert!(path.components().all(|part| matches!(part, Component::Normal(name) if name != ".git")));
        assert!(scope.contains(&path.join("below")) && scope.overlaps(&Scope::of([path])));
    }
    let again = Vec::from_iter(scope.paths().map(|path| Path::new(".").join(path).display().to_string()));
    assert!(Scope::parse(&again).is_ok_and(|again| again == scope) || text.len() > 4000);
}

/// It mentions nobody and closes nothing.
fn title(input: &[u8]) {
    let title = delivery::inert(&String::from_utf8_lossy(input));
    let acts = |pair: &[u8]| matches!(pair, [b'@', b'a'..=b'z' | b'0'..=b'9'] | [b'#', b'0'..=b'9']);
    assert!(!title.to_lowercase().as_bytes().windows(2).any(acts) && !title.contains(char::is_control));
}

/// A state that loads can be shown, scheduled, resumed and saved again.
fn state(input: &[u8]) {
    let loaded = serde_json::from_slice::<Change>(input);
    assert!(loaded.is_ok() || input != STATE.as_bytes(), "{loaded:?}");
    let Ok(mut change) = loaded else { return };
    view::status(&change);
    view::panel(&change, true);
    change.start_next(&[]);
    change.interrupt_all();
    assert!(!change.runs.iter().any(|run| run.is_active()));
    serde_json::from_slice::<Change>(&serde_json::to_vec(&change).unwrap()).unwrap();
}
