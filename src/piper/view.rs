//! A change in words: for the panel, for Piper and for the shell.

use std::time::Duration;

use super::clip;
use super::state::brief::Status;
use super::state::{Change, Role, Run, RunState, Step};
use crate::base::text::one_line;

const PANEL_RUNS: usize = 8;

/// Where the change stands, in a word or two.
pub fn stage(change: &Change) -> &'static str {
    match (&change.branch, change.delivery.as_ref().filter(|_| change.is_delivered())) {
        (None, _) => "conversation",
        (_, Some(delivery)) if delivery.step == Step::Local => "finished locally",
        (_, Some(_)) => "delivered",
        (Some(branch), _) if branch.head == branch.base_commit && change.runs.is_empty() => "new",
        _ => "open",
    }
}

fn headline(change: &Change) -> String {
    let budget = change.max_cost.map(|budget| format!(" of ${budget:.2}")).unwrap_or_default();
    format!("{} · {} · {} · {}{budget}", change.id, change.mode.name, stage(change), change.usage())
}

/// The run on one line, and what it is doing or how it ended on another.
fn run_lines(change: &Change, run: &Run) -> [String; 2] {
    let Run { id, state, profile, usage, .. } = run;
    let model = if run.role == Role::Reviewer { &change.mode.piper.model } else { &change.mode.worker.model };
    let time = humantime::format_duration(Duration::from_secs(run.seconds()));
    let first = match run.role {
        Role::Merge => format!("{id} {state} · merge"),
        _ => format!("{id} {state} · {profile} · {model} · {time} · {usage}"),
    };
    let result = run.result.as_ref().map(|result| format!("{} {}", result.id, result.state));
    let step = Some(clip(&run.step, 60)).filter(|step| !step.is_empty());
    let reason = run.reason.as_ref().map(|reason| clip(reason, 400));
    let start = [format!("{} [{}]", run.title, clip(&run.scope.to_string(), 60))];
    let second: Vec<_> = start.into_iter().chain(step).chain(result).chain(reason).collect();
    [first, format!("  {}", one_line(&second.join(" · ")))]
}

pub fn run(change: &Change, run: &Run) -> String {
    run_lines(change, run).join("\n")
}

pub fn runs(change: &Change) -> String {
    match change.runs.is_empty() {
        true => "No runs yet.".into(),
        false => change.runs.iter().map(|each| run(change, each)).collect::<Vec<_>>().join("\n"),
    }
}

fn plan(change: &Change, expanded: bool) -> Vec<String> {
    let plan = &change.plan.value;
    if plan.items.is_empty() {
        return Vec::new();
    }
    let shown = plan.items.iter().filter(|item| expanded || item.status == Status::InProgress);
    let heading = format!("plan: {} of {} done", plan.completed(), plan.items.len());
    let longest = if expanded { usize::MAX } else { 100 };
    [heading]
        .into_iter()
        .chain(shown.map(|item| format!("  {}", clip(&one_line(&item.to_string()), longest))))
        .collect()
}

/// The lines above Piper's editor.
pub(super) fn panel(change: &Change, plan_expanded: bool) -> Vec<String> {
    let mut shown: Vec<_> =
        change.runs.iter().filter(|run| run.is_active() || run.pending().is_some()).collect();
    shown.sort_by_key(|run| (!run.has_process(), run.state != RunState::Queued));
    let mut lines = vec![headline(change)];
    lines.extend(plan(change, plan_expanded));
    lines.extend(shown.iter().take(PANEL_RUNS).flat_map(|run| run_lines(change, run)));
    lines.extend(
        (shown.len() > PANEL_RUNS).then(|| format!("and {} more in /agents", shown.len() - PANEL_RUNS)),
    );
    lines.extend(change.delivery.iter().filter_map(|delivery| delivery.url.clone()));
    lines
}

pub fn status(change: &Change) -> String {
    let mut lines = vec![
        headline(change),
        format!("models: Piper {}, Workers {}", change.mode.piper, change.mode.worker),
    ];
    if let Some(branch) = &change.branch {
        lines.push(format!(
            "branch: {} at {:.12}, on {} at {:.12}",
            branch.name, branch.head, branch.base, branch.base_commit
        ));
        lines.extend(branch.checked_out.iter().map(|_| format!("worktree: {}", branch.worktree.display())));
        let outcome = |id: &String| {
            Some(format!("{id} {}", if change.check(id)?.failure.is_none() { "passed" } else { "failed" }))
        };
        let checks: Vec<_> = change.checks.keys().filter_map(outcome).collect();
        lines.push(format!(
            "checks: {}",
            if checks.is_empty() { "none at this head".into() } else { checks.join(", ") }
        ));
        lines.push(format!("review: {}", change.review_label()));
    }
    lines.extend(
        change
            .delivery
            .iter()
            .filter_map(|delivery| Some(format!("pull request: {}", delivery.url.as_ref()?))),
    );
    lines.push(format!(
        "brief, revision {}: {}",
        change.brief.revision,
        clip(&one_line(&change.brief.value.goal), 200)
    ));
    lines.extend(plan(change, true));
    lines.push(runs(change));
    lines.join("\n")
}
