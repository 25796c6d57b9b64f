//! What the change is for, and the checklist that leads there.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::bail;
use crate::base::Result;

pub const LONGEST_GOAL: usize = 4000;
pub const LONGEST_ENTRY: usize = 1000;
pub const MOST_ENTRIES: usize = 32;
pub const MOST_ITEMS: usize = 100;
const LONGEST_ID: usize = 64;

/// Revision 0 is the value before anyone has set it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Revised<T> {
    pub revision: u64,
    #[serde(flatten)]
    pub value: T,
}

impl<T: PartialEq> Revised<T> {
    /// Saying the same again makes no new revision, so it spoils no review.
    pub fn revise(&mut self, expected: u64, value: T) -> Result<u64> {
        if expected != self.revision {
            bail!("the current revision is {}, not {expected}", self.revision; "send it again with that expected_revision");
        }
        if value != self.value {
            *self = Self { revision: self.revision + 1, value };
        }
        Ok(self.revision)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Brief {
    pub goal: String,
    #[serde(alias = "acceptanceCriteria")]
    pub acceptance_criteria: Vec<String>,
    #[serde(alias = "nonGoals")]
    pub non_goals: Vec<String>,
    pub decisions: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub items: Vec<Item>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: String,
    pub text: String,
    pub status: Status,
    pub note: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    InProgress,
    Blocked,
    Completed,
}

/// Refuses blank text, and text of more than `most` characters.
pub fn require_text(field: &str, text: &str, most: usize) -> Result<()> {
    if text.trim().is_empty() || text.chars().count() > most {
        bail!("`{field}` takes 1 to {most} characters");
    }
    Ok(())
}

pub fn require_entries(field: &str, entries: &[String]) -> Result<()> {
    if entries.len() > MOST_ENTRIES {
        bail!("`{field}` takes at most {MOST_ENTRIES} entries");
    }
    entries.iter().try_for_each(|entry| require_text(field, entry, LONGEST_ENTRY))
}

impl Brief {
    fn lists(&self) -> [(&'static str, &[String]); 3] {
        [
            ("acceptance_criteria", &self.acceptance_criteria),
            ("non_goals", &self.non_goals),
            ("decisions", &self.decisions),
        ]
    }

    pub fn validate(&self) -> Result<()> {
        require_text("goal", &self.goal, LONGEST_GOAL)?;
        self.lists().into_iter().try_for_each(|(field, entries)| require_entries(field, entries))
    }
}

impl Plan {
    pub fn validate(&self) -> Result<()> {
        if self.items.len() > MOST_ITEMS {
            bail!("a plan has at most {MOST_ITEMS} items");
        }
        let mut ids = BTreeSet::new();
        for Item { id, text, note, .. } in &self.items {
            require_text("id", id, LONGEST_ID)?;
            require_text("text", text, LONGEST_ENTRY)?;
            note.iter()
                .filter(|note| !note.is_empty())
                .try_for_each(|note| require_text("note", note, LONGEST_ENTRY))?;
            if !ids.insert(id) {
                bail!("two items have the id `{id}`");
            }
        }
        Ok(())
    }

    pub fn completed(&self) -> usize {
        self.items.iter().filter(|item| item.status == Status::Completed).count()
    }
}

impl fmt::Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Goal: {}", if self.goal.is_empty() { "not yet recorded" } else { &self.goal })?;
        for (field, entries) in self.lists().into_iter().filter(|(_, entries)| !entries.is_empty()) {
            write!(f, "\n{}{}:", field[..1].to_uppercase(), field[1..].replace('_', " "))?;
            entries.iter().try_for_each(|entry| write!(f, "\n- {entry}"))?;
        }
        Ok(())
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = match self.status {
            Status::Pending => ' ',
            Status::InProgress => '>',
            Status::Blocked => '!',
            Status::Completed => 'x',
        };
        write!(f, "[{mark}] {}: {}", self.id, self.text)?;
        self.note.iter().filter(|note| !note.is_empty()).try_for_each(|note| write!(f, " ({note})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_needs_the_current_number_and_a_difference() {
        let brief = |goal: &str| Brief { goal: goal.into(), ..Brief::default() };
        let mut saved = Revised::default();
        assert_eq!(saved.revise(0, brief("a")), Ok(1));
        assert!(saved.revise(0, brief("b")).unwrap_err().message.contains("current revision is 1"));
        assert_eq!(saved.revise(1, brief("a")), Ok(1));
        assert_eq!(saved.revise(1, brief("b")), Ok(2));
        assert!(brief(&"é".repeat(LONGEST_GOAL)).validate().is_ok());
        assert!(brief(&"é".repeat(LONGEST_GOAL + 1)).validate().is_err());
    }
}
