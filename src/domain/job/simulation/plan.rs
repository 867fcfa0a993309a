//! The features of a simulated job, and the spec that has them.

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

pub const HOME: &str = "https://a.example";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// The work has begun already.
    Follows,
    Submits,
    /// A step uploads a file, another reads the draft that it made, and the submit names that.
    Uploads,
}

/// How the vendor's poll replies hand rows over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rows {
    None,
    /// Each page links to the next.
    ByLink,
    /// Each page has the cursor of the next, for the query.
    ByCursor,
    /// One URL gives each page once, and only the last again.
    Once,
    /// One URL gives a page until a request shows its ETag.
    ByEtag,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Downloads {
    None,
    Files,
    Pages,
    /// Each page lists a file.
    FilesFromPages,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub start: Start,
    pub is_idempotent: bool,
    pub has_callback: bool,
    pub rows: Rows,
    pub downloads: Downloads,
    pub max_attempts: u32,
    pub max_retries: u32,
    pub cancels_on_timeout: bool,
}

/// A file as the service hands it to a job.
pub fn file(number: u32) -> Value {
    json!({"id": format!("file-{number}"), "name": "in", "size": 1, "sha256": "", "content_type": "text/plain"})
}

impl Plan {
    pub fn draw(rng: &mut StdRng) -> Plan {
        let downloads = [Downloads::None, Downloads::Files, Downloads::Pages, Downloads::FilesFromPages];
        Plan {
            start: *[Start::Follows, Start::Submits, Start::Uploads].choose(rng).unwrap(),
            is_idempotent: rng.random(),
            has_callback: rng.random(),
            rows: *[Rows::None, Rows::ByLink, Rows::ByCursor, Rows::Once, Rows::ByEtag].choose(rng).unwrap(),
            downloads: *downloads.choose(rng).unwrap(),
            max_attempts: rng.random_range(1..8),
            max_retries: rng.random_range(0..3),
            cancels_on_timeout: rng.random_bool(0.1),
        }
    }

    /// `work` is an expression that gives the work's id.
    pub fn poll_url(&self, work: &str) -> String {
        match (self.rows, work.parse::<usize>()) {
            (Rows::ByLink, _) => format!("{{{{ poll.body.link or '/works/' ~ {work} }}}}"),
            (_, Ok(id)) => format!("works/{id}"),
            _ => format!("works/{{{{ {work} }}}}"),
        }
    }

    /// A job that follows work names work 0.
    pub fn spec(&self) -> Value {
        let mut job = json!({
            "base_url": HOME,
            "headers": {"X-Key": "key-0"},
            "remote_id": "0",
            "poll": {"url": self.poll_url("remote_id")},
            "strategy": {"max_wait": 40, "max_attempts": self.max_attempts, "initial_delay": 5},
            "retry": {"max_retries": self.max_retries},
            "fetch": self.fetch(),
            "cancel": {"url": "works/{{ remote_id }}/cancel"},
            "cancel_on_timeout": self.cancels_on_timeout,
        });
        if self.rows != Rows::None {
            job["keep_replies"] = json!("body.rows");
        }
        if self.rows == Rows::ByCursor {
            job["poll"]["query"] = json!({"page": "{{ poll.body.cursor }}"});
        }
        if self.start != Start::Follows {
            job["submit"] = json!({"url": "submit", "idempotent": self.is_idempotent, "fill": {"kind": "rows"}});
            job["remote_id"] = json!("{{ submit.body.id }}");
            if self.has_callback {
                job["submit"]["fill"]["hook"] = json!("{{ callback_url }}");
            }
        }
        if self.start == Start::Uploads {
            job["files"] = json!({"input": file(0)});
            job["prepare"] = json!([
                {"name": "upload", "request": {"url": "upload", "file": "input"}},
                {"name": "read", "request": {"url": "drafts/{{ steps.upload.body.draft }}", "method": "GET"}},
            ]);
            job["submit"]["fill"]["draft"] = json!("{{ steps.read.body.draft }}");
        }
        job
    }

    fn fetch(&self) -> Value {
        // The submit's reply goes first, so that a stale one would show.
        let work = if self.start == Start::Follows { "remote_id" } else { "submit.body.id or remote_id" };
        let request = |path: &str| json!({"url": format!("works/{{{{ {work} }}}}/{path}")});
        let mut pages = json!({"name": "page", "request": request("pages"), "next": "body.cursor"});
        pages["request"]["query"] = json!({"page": "{{ cursor }}"});
        let file = request("files/{{ item }}");
        match self.downloads {
            Downloads::None => json!([]),
            Downloads::Files => json!([{"name": "file", "for_each": "poll.body.files", "request": file}]),
            Downloads::Pages => json!([pages]),
            Downloads::FilesFromPages => {
                json!([pages, {"name": "file", "from": "page", "for_each": "source.body.files", "request": file}])
            }
        }
    }
}
