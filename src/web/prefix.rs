//! The path of `--public-url`. Routes are declared without it: it is taken off requests and put on links.

use std::fmt::Display;
use std::sync::Arc;

use axum::http::Uri;

/// The first segment of each of polld's paths.
const ROOTS: [&str; 7] = ["v1", "ui", "docs", "openapi.json", "metrics", "healthz", "readyz"];

tokio::task_local! {
    static PREFIX: Arc<str>;
}

/// One of polld's paths, as a caller must ask for it. Every link, form, redirect and cookie path is made by this.
pub fn link(path: impl Display) -> String {
    PREFIX.try_with(|prefix| format!("{prefix}{path}")).unwrap_or_else(|_| path.to_string())
}

/// Makes [`link`] use `prefix` while a request is handled.
pub fn scope<F: Future>(prefix: Arc<str>, handling: F) -> impl Future<Output = F::Output> {
    PREFIX.scope(prefix, handling)
}

/// The target without its prefix. `None` if it has none, because a proxy has already taken it off.
pub fn strip(prefix: &str, target: &Uri) -> Option<Uri> {
    if prefix.is_empty() {
        return None;
    }
    let is_own = |path: &str| path.split('/').nth(1).is_some_and(|root| ROOTS.contains(&root));
    let rest = target.path().strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    // With the prefix `/ui`, the path `/ui/jobs` has already lost it.
    if is_own(target.path()) && !is_own(rest) {
        return None;
    }
    if rest.is_empty() {
        return Some(Uri::from_static("/"));
    }
    target.path_and_query()?.as_str()[prefix.len()..].parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_prefix_is_taken_off() {
        for (prefix, target, expected) in [
            ("/a/b", "/a/b/v1/jobs?limit=1", Some("/v1/jobs?limit=1")),
            ("/a/b", "/v1/jobs", None),
            ("/a", "/a", Some("/")),
            ("/ui", "/ui", None),
            ("/a", "/ab/v1/jobs", None),
            ("/ui", "/ui/ui/jobs", Some("/ui/jobs")),
            ("/ui", "/ui/jobs", None),
            ("", "/v1/jobs", None),
        ] {
            let stripped = strip(prefix, &target.parse().unwrap());
            assert_eq!(stripped.map(|uri| uri.to_string()).as_deref(), expected, "{prefix} {target}");
        }
    }
}
