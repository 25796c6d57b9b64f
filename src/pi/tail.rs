//! The end of what a program writes, which usually says why it failed.

use tokio::io::{AsyncRead, AsyncReadExt};

/// Reads `stream` to its end, and returns the last `most` bytes as text.
pub async fn tail(mut stream: impl AsyncRead + Unpin, most: usize) -> String {
    let mut kept = Vec::with_capacity(2 * most);
    while stream.read_buf(&mut kept).await.is_ok_and(|count| count > 0) {
        kept.drain(..kept.len().saturating_sub(most));
    }
    String::from_utf8_lossy(&kept).into_owned()
}
