//! JSON records, one a line, as the bridge and Pi's RPC mode both use them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::base::{Result, json};

/// The largest record that is read, in bytes.
pub const LIMIT: usize = 4 << 20;
const MOST_VALUES: usize = 100_000;
/// How much of an overlong record is skipped in search of its end.
pub const LONGEST_SKIPPED: usize = 256 << 20;

pub enum Record<T> {
    Valid(T),
    /// Malformed, nested too deeply, or past a limit.
    Invalid,
    /// Longer than [`LONGEST_SKIPPED`].
    Endless,
    End,
}

pub struct Reader<R> {
    input: BufReader<R>,
    /// How much of an overlong record has been read, if the rest is still to come.
    skipped: usize,
    size: usize,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    pub fn new(input: R) -> Self {
        Self { input: BufReader::new(input), skipped: 0, size: 0 }
    }

    /// An overlong record is reported as soon as it passes the limit. Not cancel-safe.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Record<T> {
        while self.skipped < LONGEST_SKIPPED {
            let mut line = Vec::new();
            let read = (&mut self.input).take(LIMIT as u64).read_until(b'\n', &mut line).await;
            let complete = line.ends_with(b"\n");
            if read.is_err() || (!complete && line.len() < LIMIT) {
                return Record::End;
            }
            let begins = self.skipped == 0;
            self.skipped = if complete { 0 } else { self.skipped + LIMIT };
            if begins {
                return complete.then(|| self.parse(&line)).flatten().map_or(Record::Invalid, Record::Valid);
            }
        }
        Record::Endless
    }

    /// How much of [`LIMIT`] the last valid record took, by its bytes or by its values.
    pub fn size(&self) -> usize {
        self.size
    }

    fn parse<T: DeserializeOwned>(&mut self, line: &[u8]) -> Option<T> {
        let line = str::from_utf8(line).ok()?;
        self.size = line.len().max((json::most_values(line) * LIMIT).div_ceil(MOST_VALUES));
        (self.size <= LIMIT).then(|| json::parse(line).ok())?
    }
}

pub async fn write(output: &mut (impl AsyncWrite + Unpin), record: &impl Serialize) -> Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    output.write_all(&line).await?;
    Ok(output.flush().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn texts(input: &[u8]) -> Vec<Option<String>> {
        let (mut reader, mut texts) = (Reader::new(input), Vec::new());
        loop {
            match reader.next().await {
                Record::Valid(text) => texts.push(Some(text)),
                Record::Invalid => texts.push(None),
                Record::Endless | Record::End => return texts,
            }
        }
    }

    #[tokio::test]
    async fn a_bad_record_costs_only_itself() {
        let input =
            format!("\"a\u{2028}\"\r\n{{\n\"{}\"\n\"\\ud83d\\\\ud83d\"\n\"cut", "x".repeat(2 * LIMIT));
        let expected = [Some("a\u{2028}".into()), None, None, Some("\u{fffd}\\ud83d".into())];
        assert_eq!(texts(input.as_bytes()).await, expected);
    }

    #[tokio::test]
    async fn values_are_counted_and_commas_in_text_are_not() {
        for (count, fits) in [(MOST_VALUES - 1, true), (MOST_VALUES, false)] {
            let line = format!("{:?}\n", vec![",[{"; count]);
            let record = Reader::new(line.as_bytes()).next::<Vec<String>>().await;
            assert_eq!(matches!(record, Record::Valid(_)), fits);
        }
    }
}
