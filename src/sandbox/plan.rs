//! The one mount plan: what a sandbox sees at each path. The jail mounts it, the container hands
//! it to Docker, and Landlock's rules are read from it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::guard::Survey;
use super::{Share, wire};
use crate::bail;
use crate::base::Result;
use crate::base::files::within;
use crate::profile::{Access, Policy};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Parents come before their children. The first is `/`.
    pub mounts: Vec<Mount>,
    /// Paths inside a shared tree that must stay unreadable, whether or not they exist yet.
    pub hidden: Vec<OsString>,
    /// The targets of the shares that take only files and directories.
    pub plain: Vec<OsString>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mount {
    #[serde(with = "wire::path")]
    pub target: PathBuf,
    pub content: Content,
    /// Whether the mount point has to be made. It never is in a directory of the host's.
    pub create: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Host {
        #[serde(with = "wire::path")]
        source: PathBuf,
        node: Node,
        writable: bool,
        /// Whether the launcher made it for the sandbox, so that it holds nothing to hide.
        private: bool,
    },
    /// A read-only directory that holds only what is mounted in it.
    Empty,
    /// Covers a file.
    Blank,
    /// Writable, private, and gone at the end.
    Scratch,
    Link(OsString),
    Processes,
    Devices,
}

/// What was at a path when the plan was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub kind: NodeKind,
    pub identity: (u64, u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NodeKind {
    Directory,
    Socket,
    Other,
}

impl Node {
    pub fn at(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok().filter(|metadata| !metadata.is_symlink())?;
        let kind = match metadata.file_type() {
            kind if kind.is_dir() => NodeKind::Directory,
            kind if kind.is_socket() => NodeKind::Socket,
            _ => NodeKind::Other,
        };
        Some(Self { kind, identity: (metadata.dev(), metadata.ino()) })
    }
}

impl Mount {
    pub fn is_directory(&self) -> bool {
        match &self.content {
            Content::Host { node, .. } => node.kind == NodeKind::Directory,
            Content::Blank | Content::Link(_) => false,
            Content::Empty | Content::Scratch | Content::Processes | Content::Devices => true,
        }
    }
}

impl Plan {
    /// The mount that `path` lies in.
    pub fn enclosing(&self, path: &Path) -> Option<&Mount> {
        self.mounts.iter().rev().find(|mount| within(path, &mount.target))
    }
}

enum Wish<'a> {
    Rule(Access),
    /// A mount point cannot be renamed, so neither can what is protected below it be moved away.
    Pin,
    Share(&'a Share),
    Made(Content),
}

/// Whether `policy` gets a `/tmp` of its own. A read-only one may be reading the host's.
pub fn has_own_tmp(policy: &Policy) -> bool {
    policy.writable().next().is_some() && policy.access(Path::new("/tmp")) == Access::Hide
}

/// `look` tells what is at a path on the host.
pub fn plan(
    policy: &Policy,
    survey: Option<&Survey>,
    shares: &[Share],
    look: impl Fn(&Path) -> Option<Node>,
) -> Result<Plan> {
    let plain = shares.iter().filter(|share| share.plain).map(|share| share.target.clone().into());
    let mut plan = Plan { plain: plain.collect(), ..Plan::default() };
    // The mounts above the current path, by index.
    let mut above: Vec<usize> = Vec::new();
    for (target, wish) in wishes(policy, survey, shares) {
        while above.last().is_some_and(|index| !within(target, &plan.mounts[*index].target)) {
            above.pop();
        }
        let around = above.last().map(|index| &plan.mounts[*index].content);
        let shown = match around {
            Some(Content::Host { writable: true, .. }) => Access::Write,
            Some(Content::Host { .. }) => Access::Read,
            Some(Content::Link(_)) => continue,
            _ => Access::Hide,
        };
        let in_share = matches!(around, Some(Content::Host { private: true, .. }));
        let host = |source: &Path, writable, private| {
            look(source).map(|node| Content::Host { source: source.to_owned(), node, writable, private })
        };
        let content = match wish {
            Wish::Rule(Access::Hide) if shown == Access::Hide || in_share => None,
            Wish::Rule(Access::Hide) => {
                plan.hidden.push(target.into());
                look(target).map(|node| {
                    if node.kind == NodeKind::Directory { Content::Empty } else { Content::Blank }
                })
            }
            // A socket that a rule names is reachable, unlike one in a directory that it names.
            Wish::Rule(access) => host(target, access == Access::Write, false).filter(|content| {
                access != shown
                    || matches!(content, Content::Host { node, .. } if node.kind == NodeKind::Socket)
            }),
            Wish::Pin => host(target, true, false).filter(|_| shown == Access::Write),
            Wish::Share(Share { source, writable: false, .. })
                if source == target && shown == Access::Read && !in_share =>
            {
                None
            }
            Wish::Share(share) => match host(&share.source, share.writable, share.writable) {
                None => bail!("cannot share {}: it is missing or a link", share.source.display()),
                content => content,
            },
            Wish::Made(Content::Link(_)) if shown != Access::Hide => None,
            Wish::Made(content) => Some(content),
        };
        if let Some(content) = content {
            above.push(plan.mounts.len());
            plan.mounts.push(Mount { target: target.to_owned(), content, create: shown == Access::Hide });
        }
    }
    Ok(plan)
}

/// What is wanted at each path. A later wish for a path replaces an earlier one.
fn wishes<'a>(
    policy: &'a Policy,
    survey: Option<&'a Survey>,
    shares: &'a [Share],
) -> BTreeMap<&'a Path, Wish<'a>> {
    let mut wishes = BTreeMap::new();
    for (alias, path) in &policy.aliases {
        wishes.insert(alias.as_path(), Wish::Made(Content::Link(path.into())));
    }
    for rule in &policy.paths {
        wishes.insert(&rule.value.path, Wish::Rule(rule.value.access));
    }
    let writable: Vec<_> = policy.writable().collect();
    for rule in policy.paths.iter().filter(|rule| rule.value.access != Access::Write) {
        if let Some(root) = writable.iter().find(|root| within(&rule.value.path, root)) {
            for parent in rule.value.path.ancestors().skip(1).take_while(|parent| within(parent, root)) {
                wishes.entry(parent).or_insert(Wish::Pin);
            }
        }
    }
    if let Some(survey) = survey {
        for path in survey.writable.iter().filter(|path| policy.access(path) == Access::Hide) {
            wishes.entry(path).or_insert(Wish::Rule(Access::Write));
        }
        for path in &survey.pinned {
            wishes.entry(path).or_insert(Wish::Pin);
        }
        let is_writable = |path: &Path| match policy.access(path) {
            Access::Hide => {
                policy
                    .rule_for(path)
                    .is_none_or(|rule| !writable.iter().any(|root| within(&rule.value.path, root)))
                    && survey.writable.iter().any(|root| within(path, root))
            }
            access => access == Access::Write,
        };
        for path in survey.read_only.iter().filter(|path| is_writable(path)) {
            wishes.insert(path, Wish::Rule(Access::Read));
        }
    }

    let mut made = vec![("/proc", Content::Processes), ("/dev", Content::Devices)];
    if has_own_tmp(policy) {
        made.push(("/tmp", Content::Scratch));
    }
    if policy.access(Path::new("/")) == Access::Hide {
        made.push(("/", Content::Empty));
    }
    wishes.extend(made.into_iter().map(|(path, content)| (Path::new(path), Wish::Made(content))));
    if policy.access(&policy.project) == Access::Hide {
        wishes.insert(&policy.project, Wish::Made(Content::Empty));
    }
    for share in shares {
        // What the policy lets the sandbox write stays writable: a project may hold its own Node.
        if share.writable || share.source != share.target || policy.access(&share.target) != Access::Write {
            wishes.insert(&share.target, Wish::Share(share));
        }
    }
    wishes
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::Settings;

    fn path() -> impl Strategy<Value = PathBuf> {
        let parts = prop::collection::vec(prop::sample::select(vec!["a", "a-b", "b"]), 1..4);
        parts.prop_map(|parts| Path::new("/x").join(parts.join("/")))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_mounts_give_exactly_what_the_policy_says(
            rules in prop::collection::vec((path(), prop::sample::select(vec![Access::Hide, Access::Read, Access::Write])), 0..10),
            probes in prop::collection::vec(path(), 12),
        ) {
            let mut policy = crate::profile::load_anywhere(&Settings::for_home("/nobody".as_ref()), "operator").unwrap();
            rules.iter().for_each(|(path, access)| policy.grant(path, *access, "test"));
            let plan = plan(&policy, None, &[], |_| Some(Node { kind: NodeKind::Directory, identity: (0, 0) })).unwrap();
            for probe in probes {
                let shown = match plan.enclosing(&probe).unwrap().content {
                    Content::Host { writable: true, .. } => Access::Write,
                    Content::Host { .. } => Access::Read,
                    _ => Access::Hide,
                };
                prop_assert_eq!(shown, policy.access(&probe), "{}", probe.display());
            }
            for mount in plan.mounts.iter().skip(1).filter(|mount| mount.create) {
                let around = &plan.enclosing(mount.target.parent().unwrap()).unwrap().content;
                prop_assert!(!matches!(around, Content::Host { .. }), "a placeholder at {}", mount.target.display());
            }
        }
    }
}
