//! A fresh Pi judges one head from a packet that cannot change under it.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::command::Ran;
use super::converse::Assignment;
use super::mail::quote;
use super::{Team, prompts, schema};
use crate::bail;
use crate::base::{Context, Result, files, text};
use crate::git::work::Patch;
use crate::pi::Agent;
use crate::pi::bridge::{Handler, Offer, Peer, Reply};
use crate::piper::state::{Change, Findings, Review, Role, Run, Scope, Verdict};
use crate::piper::{blocking, locked};
use crate::sandbox::Share;

const PACKET_VERSION: u32 = 1;
const CHECK_OUTPUT: usize = 2000;

impl Team {
    /// Has the head reviewed, unless it has been. A rejection is an error that carries the findings.
    pub(super) async fn require_accepted(self: &Arc<Self>, requirements: &str) -> Result<String> {
        let current =
            || self.ledger.read(|change| change.current_review().map(|review| review.findings.clone()));
        let mut reason = None;
        if current().is_none() {
            let profile = self.launcher.config.roles.reviewer.clone();
            let run = Run::new(Role::Reviewer, "Review the change".into(), Scope::everything(), profile);
            let id = self.enqueue(run, requirements)?.id;
            self.until_run(&id, |run| !run.is_active()).await;
            reason = self.ledger.run(&id)?.reason;
        }
        let Some(findings) = current() else {
            let reason = reason.unwrap_or("the head or the brief changed meanwhile".into());
            bail!("the review gave no verdict: {reason}"; "call deliver_change again");
        };
        let words = quote(&findings.to_string());
        if findings.verdict == Verdict::Rejected {
            bail!("the Reviewer rejected this head:\n{words}"; "delegate a fix and integrate it, then deliver again");
        }
        Ok(format!("The Reviewer accepted this head:\n{words}"))
    }

    pub(super) async fn review(self: &Arc<Self>, run: &Run, notes: &mut Vec<String>) -> Result<String> {
        // While this run is active the head cannot move, but a move may be ending just now.
        let head = self.with_feature(|feature| Ok(feature.settle(&feature.turn())?.head)).await?;
        let (change, directory) = (self.change(), self.ledger.store.run_file(&run.id, "packet"));
        let brief_revision = change.brief.revision;
        let graph = self.refresh_graph(&head).await;
        let mut shares = vec![Share::read(&directory)];
        shares.extend(graph.iter().map(Share::read));

        let (team, id) = (self.clone(), run.id.clone());
        let (packet, digest) =
            blocking(move || team.write_packet(&change, &id, &directory, graph.as_deref())).await?;
        let ballot = Arc::new(Ballot::default());
        let agent = Agent {
            route: Some(self.ledger.read(|change| change.mode.piper.clone())),
            // Workers can write AGENTS.md and skills, so none is loaded.
            args: ["-nc", "-ns", "-np", "--append-system-prompt", prompts::REVIEWER].map(Into::into).into(),
            handlers: vec![ballot.clone()],
            home: Some(self.home("reviewer")),
            shares,
            ..Agent::default()
        };
        let assignment =
            Assignment { prompt: format!("Review this ReviewPacket.\n\n{packet}"), origin: None };
        let pi = self.start_pi_of(run, &self.reading(&run.profile)?, agent).await?;
        let answer = self.converse(run, pi, assignment, notes).await;

        let Some(findings) = locked(&ballot.0).take() else {
            answer?;
            bail!("the Reviewer ended without calling submit_review");
        };
        let summary = findings.to_string();
        self.ledger.commit(|change| {
            Ok(change.review.replace(Review { head, brief_revision, packet: digest, findings }))
        })?;
        Ok(summary)
    }

    /// Returns the packet and its digest.
    fn write_packet(
        &self,
        change: &Change,
        run: &str,
        directory: &Path,
        graph: Option<&Path>,
    ) -> Result<(String, String)> {
        let (branch, diff) = (change.branch()?, directory.join("change.diff"));
        files::create_private_dir(directory)?;
        self.feature()?.repo.write_patch(&branch.base_commit, &branch.head, Patch::ToRead, &diff)?;
        let (size, sha256) = measure(&diff).context(|| format!("cannot read {}", diff.display()))?;
        let mut checks = Vec::new();
        for (id, check) in change.checks.iter().filter(|(id, _)| change.check(id).is_some()) {
            let output = files::read_text(&self.check_log(id), u64::MAX)?.unwrap_or_default();
            let ran = Ran { failure: None, output };
            checks.push(json!({"id": id, "command": check.command, "passed": check.failure.is_none(), "output": ran.tail(CHECK_OUTPUT)}));
        }
        let mut packet = json!({
            "version": PACKET_VERSION,
            "change": change.id,
            "mode": change.mode,
            "brief": change.brief,
            "requirements": self.ledger.store.read_run_file(run, "prompt")?,
            "plan": change.plan,
            "base": branch.base_commit,
            "head": branch.head,
            "diff": {"path": diff.to_string_lossy(), "bytes": size, "sha256": sha256},
            "checks": checks,
            "prior_review": change.review,
            "graph": graph.map(|graph| super::graph::FILES.map(|name| graph.join(name).to_string_lossy().into_owned())),
        });
        let digest = text::sha256(packet.to_string());
        packet["digest"] = digest.clone().into();
        let packet = serde_json::to_string_pretty(&packet)?;
        files::write_atomic(&directory.join("packet.json"), &packet)?;
        Ok((packet, digest))
    }
}

/// A file's size and SHA-256.
fn measure(path: &Path) -> std::io::Result<(u64, String)> {
    let (mut file, mut hash, mut chunk) = (std::fs::File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    while let count @ 1.. = file.read(&mut chunk)? {
        hash.update(&chunk[..count]);
    }
    Ok((file.metadata()?.len(), text::hex(&hash.finalize())))
}

/// The Reviewer's one tool. The first valid verdict stands.
#[derive(Default)]
struct Ballot(std::sync::Mutex<Option<Findings>>);

impl Handler for Ballot {
    fn offer(&self) -> Offer {
        Offer { tools: vec![schema::submit_review()], ..Offer::default() }
    }

    fn tool<'a>(&'a self, _: &'a Peer, _: &'a str, input: Value) -> Reply<'a, String> {
        Box::pin(async {
            let findings: Findings = serde_json::from_value(input)?;
            findings.validate()?;
            let mut cast = locked(&self.0);
            if cast.is_some() {
                bail!("the review is already recorded");
            }
            *cast = Some(findings);
            Ok("The review is recorded. You are done.".into())
        })
    }
}
