//! Ties a cloud write to the requests that it is made for.

use cloudgate_http::withdraw::unless_abandoned;
use cloudgate_runtime::CancellationToken;

/// Runs `writing`. If it is held up and one of `callers` has left by then, it fails as a conflict and is not sent.
pub async fn on_behalf_of<F: Future>(callers: Vec<CancellationToken>, writing: F) -> F::Output {
    unless_abandoned(move || callers.iter().any(CancellationToken::is_cancelled), writing).await
}
