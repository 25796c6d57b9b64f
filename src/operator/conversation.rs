//! Operator's own Pi: its tools, its evidence, and its notices about the source.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::evidence;
use super::link::{self, Answers, Candidate};
use super::wire::{self, LONGEST_MESSAGE, Request, Stage, Status};
use crate::bail;
use crate::base::{Error, Project, Result, Settings, files, locked};
use crate::pi::Agent;
use crate::pi::bridge::{Handler, History, Level, ModelRequest, Offer, Peer, Reply, Tool};
use crate::profile::{self, Overrides, Policy};
use crate::sandbox::RunDir;

const PROMPT: &str = include_str!("../../defaults/prompts/operator.md");
const PAGE_MESSAGES: usize = 200;
const PAGE_BYTES: usize = 64 << 10;
const EVIDENCE_MESSAGES: usize = 20_000;

/// The `operator` profile, away from any project.
pub fn policy(settings: &Settings) -> Result<Policy> {
    files::create_private_dir(&histories(settings))?;
    profile::load(settings, &histories(settings), "operator", &Overrides::default())
}

fn histories(settings: &Settings) -> PathBuf {
    settings.sessions_dir.join("operator")
}

/// Takes the source's one place for an Operator. The result continues the history kept for that session.
pub async fn attach(settings: &Settings, source: Candidate, pi_args: Vec<OsString>) -> Result<Agent> {
    let (status, changes) =
        link::open(&source.run, &Request::Attach { session: source.session.clone() }).await?;
    let history = format!("{}-{}", Project::at(&source.run.project).key, source.session);
    let label = format!("operator for {}", source.run.id);
    let known = watch::Sender::new(Known { status, ended: None });
    let args = [
        "--continue",
        "--no-skills",
        "--no-context-files",
        "--no-prompt-templates",
        "--system-prompt",
        PROMPT,
    ];
    Ok(Agent {
        args: args.into_iter().map(Into::into).chain(pi_args).collect(),
        session_dir: Some(histories(settings).join(history)),
        label: Some(label),
        handlers: vec![Arc::new(Conversation { source, known, changes: Mutex::new(Some(changes)) })],
        ..Agent::default()
    })
}

struct Conversation {
    source: Candidate,
    known: watch::Sender<Known>,
    /// Taken at the launch.
    changes: Mutex<Option<Answers>>,
}

/// The source's latest word.
struct Known {
    status: Status,
    /// Why there will be no more.
    ended: Option<Error>,
}

#[derive(Deserialize)]
struct Page {
    offset: Option<usize>,
    limit: Option<usize>,
}

/// Tells the user of each change at the source, to the last.
async fn follow(mut changes: Answers, known: watch::Sender<Known>, peer: Peer) {
    let ended = loop {
        let status: Status = match changes.next().await {
            Ok(status) => status,
            Err(error) => break error,
        };
        let before = known.send_replace(Known { status: status.clone(), ended: None }).status;
        if status.starts != before.starts {
            peer.notify(
                Level::Warning,
                "The source has reloaded. Operator is still attached to the same session.",
            );
        }
        // The tool's own answer says that a message is pending.
        let is_news = |(id, stage): &(&String, &Stage)| {
            **stage != Stage::Pending && before.sends.get(*id) != Some(stage)
        };
        for (id, stage) in status.sends.iter().filter(is_news) {
            peer.notify(Level::Info, &format!("{id}: {stage}"));
        }
    };
    peer.notify(Level::Warning, &format!("Operator is no longer attached: {ended}"));
    peer.status("source", Some("source: detached"));
    known.send_modify(|known| known.ended = Some(ended));
}

impl Conversation {
    fn require_source(&self) -> Result<()> {
        self.known.borrow().ended.clone().map_or(Ok(()), Err)
    }

    fn name(&self) -> String {
        let run = &self.source.run;
        format!("{} {}", run.label.as_deref().unwrap_or("pi"), run.id)
    }

    async fn history(&self, skip: usize, limit: usize, bytes: usize) -> Result<History> {
        self.require_source()?;
        let session = self.source.session.clone();
        link::ask(&self.source.run, &Request::History { session, skip, limit, bytes }).await
    }

    async fn source_status(&self) -> Result<String> {
        let History { total, busy, .. } = self.history(0, 0, 0).await?;
        let run = &self.source.run;
        let project = run.project.to_string_lossy();
        Ok(json!({"source": self.name(), "profile": run.profile, "project": project, "busy": busy, "messages": total}).to_string())
    }

    async fn read_context(&self, page: Page) -> Result<String> {
        let (offset, limit) = (page.offset.unwrap_or(0), page.limit.unwrap_or(20).min(PAGE_MESSAGES));
        let mut history = self.history(offset, limit, PAGE_BYTES).await?;
        if history.messages.is_empty() {
            // One message can be larger than a page.
            history = self.history(offset, limit.min(1), usize::MAX).await?;
        }
        let (count, total) = (history.messages.len(), history.total);
        let heading = format!(
            "[{count} of {total} messages; older ones start at offset {}]\n",
            offset.saturating_add(count)
        );
        Ok(evidence::frame(&heading, &history.messages))
    }

    async fn send(&self, peer: &Peer, text: &str) -> Result<String> {
        if text.trim().is_empty() || text.chars().count() > LONGEST_MESSAGE {
            bail!("a message has from 1 to {LONGEST_MESSAGE} characters");
        }
        let id = wire::message_id(text);
        if self.known.borrow().status.sends.get(&id).is_some_and(|stage| !stage.is_void()) {
            return Ok(format!("{}\nThis text was sent before, and is not sent again.", self.delivery(&id)?));
        }
        self.require_source()?;
        if !peer
            .confirm(&format!("A message for the source, {}", self.name()), &wire::for_review(text))
            .await?
        {
            return Ok("declined in Operator: nothing was sent".into());
        }
        let request = Request::Send { session: self.source.session.clone(), text: text.into() };
        match link::ask::<Stage>(&self.source.run, &request).await {
            Ok(stage) => Ok(format!("{id}: {stage}")),
            Err(error) => {
                bail!("{id}: its state is unknown: {}", error.message; "operator_check_delivery tells more")
            }
        }
    }

    fn delivery(&self, id: &str) -> Result<String> {
        let known = self.known.borrow();
        let Some(stage) = known.status.sends.get(id) else {
            bail!("the source has not received a message `{id}`")
        };
        Ok(match (stage, &known.ended) {
            (Stage::Pending | Stage::Submitted, Some(ended)) => {
                format!("{id}: no delivery was seen, and {}. Its last state was {stage}", ended.message)
            }
            _ => format!("{id}: {stage}"),
        })
    }
}

impl Handler for Conversation {
    fn offer(&self) -> Offer {
        let tool = |name, description, properties: Value, required: &[&str]| {
            Tool::new(
                name,
                description,
                json!({"type": "object", "properties": properties, "required": required}),
            )
        };
        let page = json!({
            "offset": {"type": "integer", "minimum": 0, "description": "How many of the newest messages to skip"},
            "limit": {"type": "integer", "minimum": 1, "maximum": PAGE_MESSAGES},
        });
        let message = json!({"message": {"type": "string", "maxLength": LONGEST_MESSAGE}});
        let id = json!({"id": {"type": "string", "description": "From operator_send"}});
        let tools = vec![
            tool(
                "operator_source_status",
                "Says what the source is, and whether it is busy.",
                json!({}),
                &[],
            ),
            tool("operator_read_context", "Reads the source's messages, back from the newest.", page, &[]),
            tool(
                "operator_send",
                "Queues a follow-up for the source, if the user agrees here and there.",
                message,
                &["message"],
            ),
            tool("operator_check_delivery", "Says what is known of a message that was sent.", id, &["id"]),
        ];
        Offer { tools, checks_requests: true, ..Offer::default() }
    }

    fn launching(&self, peer: &Peer, _: &RunDir) -> Result<()> {
        peer.status("source", Some(&format!("source: {}", self.name())));
        let changes = locked(&self.changes).take();
        changes.map(|changes| tokio::spawn(follow(changes, self.known.clone(), peer.clone())));
        Ok(())
    }

    fn tool<'a>(&'a self, peer: &'a Peer, name: &'a str, input: Value) -> Reply<'a, String> {
        Box::pin(async move {
            match name {
                "operator_source_status" => self.source_status().await,
                "operator_read_context" => self.read_context(serde_json::from_value(input)?).await,
                "operator_send" => self.send(peer, input["message"].as_str().unwrap_or_default()).await,
                _ => self.delivery(input["id"].as_str().unwrap_or_default()),
            }
        })
    }

    fn before_request<'a>(&'a self, peer: &'a Peer, request: &'a ModelRequest) -> Reply<'a, Option<String>> {
        Box::pin(async {
            if let Err(ended) = self.require_source() {
                return Ok(Some(format!(
                    "There is no evidence from the source any more: {}.",
                    ended.message
                )));
            }
            let budget = evidence::budget(request);
            let evidence = evidence::fit(&self.history(0, EVIDENCE_MESSAGES, budget).await?, budget)?;
            peer.status("source-omitted", evidence.omitted.map(|omitted| format!("({omitted})")).as_deref());
            Ok(Some(evidence.text))
        })
    }
}
