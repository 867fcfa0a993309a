//! A model vendor, which knows the true rows of each piece of work.

use std::collections::HashMap;

use http::{HeaderMap, HeaderValue};
use rand::RngExt;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::plan::{Downloads, Plan, Rows};
use crate::domain::http::file::Payload;
use crate::domain::spec::Outgoing;
use crate::formats::reply::Reply;

pub struct Work {
    /// How many poll replies it takes. Each has one row, if the plan has rows.
    replies: usize,
    /// How many pages and files its result has.
    downloads: usize,
    /// The reply that a vendor without cursors has got to.
    position: usize,
    /// The id of the file that it was started with.
    pub input: Option<String>,
}

/// What the vendor makes of a poll.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mood {
    Well,
    /// It has nothing new.
    Slow,
    /// It reports a failure, from which it will recover.
    Failing,
}

pub struct Vendor {
    plan: Plan,
    pub works: Vec<Work>,
    /// The id of the file in each draft.
    drafts: Vec<String>,
    /// How many of them were made before the latest rerun.
    earlier_drafts: usize,
    /// The works that submits have started since the latest rerun.
    pub started: Vec<usize>,
    by_idempotency_key: HashMap<HeaderValue, usize>,
    /// How many times its files have been written anew.
    pub file_version: u32,
    /// Makes replies differ, as timestamps do.
    requests: u32,
}

fn row(work: usize, kind: &str, number: usize) -> String {
    format!("{work}:{kind}{number}")
}

pub fn reply(request: &Outgoing, code: u16, headers: HeaderMap, body: &Value) -> Reply {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    Reply::new(request.method.clone(), code, headers, body.into(), request.url.clone())
}

impl Vendor {
    pub fn new(plan: Plan) -> Vendor {
        let by_idempotency_key = HashMap::new();
        Vendor {
            plan,
            works: Vec::new(),
            drafts: Vec::new(),
            earlier_drafts: 0,
            started: Vec::new(),
            by_idempotency_key,
            file_version: 0,
            requests: 0,
        }
    }

    pub fn assert_started_once(&self) {
        assert!(self.started.len() <= 1 && self.drafts.len() <= self.earlier_drafts + 1, "work was started twice");
    }

    /// The caller has rerun the job, and so will pay once more. The idempotency keys are still remembered.
    pub fn expect_new_work(&mut self) {
        self.assert_started_once();
        self.started.clear();
        self.earlier_drafts = self.drafts.len();
    }

    pub fn add_work(&mut self, input: Option<String>, rng: &mut StdRng) -> usize {
        let (replies, downloads) = (rng.random_range(1..5), rng.random_range(1..4));
        self.works.push(Work { replies, downloads, position: 0, input });
        self.works.len() - 1
    }

    /// What the parts of a success must hold, in order.
    pub fn true_rows(&self, id: usize) -> Vec<String> {
        let work = &self.works[id];
        let replies = if self.plan.rows == Rows::None { 0 } else { work.replies };
        let kinds: &[&str] = match self.plan.downloads {
            Downloads::None => &[],
            Downloads::Files => &["file"],
            Downloads::Pages => &["page"],
            Downloads::FilesFromPages => &["page", "file"],
        };
        let downloads = kinds.iter().flat_map(|kind| (0..work.downloads).map(move |number| row(id, kind, number)));
        (0..replies).map(|number| row(id, "reply", number)).chain(downloads).collect()
    }

    pub fn answer(&mut self, request: &Outgoing, mood: Mood, rng: &mut StdRng) -> Reply {
        self.requests += 1;
        let number = |text: &str| text.parse::<usize>().unwrap_or_else(|_| panic!("{} is no URL of ours", request.url));
        let page = request.url.query_pairs().find(|(name, _)| name == "page").map_or(0, |(_, page)| number(&page));
        let path: Vec<_> = request.url.path_segments().unwrap().collect();
        let body = match (&path[..], &request.body) {
            (["upload"], Some(Payload::File(file))) => {
                self.drafts.push(file.id.clone());
                json!({"draft": (self.drafts.len() - 1).to_string()})
            }
            (["drafts", draft], _) => json!({"draft": draft}),
            (["submit"], Some(Payload::Bytes(body))) => {
                let body: Value = serde_json::from_slice(body).unwrap();
                let input = body["draft"].as_str().map(|draft| self.drafts[number(draft)].clone());
                json!({"id": self.start(request.headers.get("idempotency-key"), input, rng).to_string()})
            }
            (["works", id], _) => return self.poll(request, number(id), page, mood),
            (["works", id, "pages"], _) => {
                let cursor = (page + 1 < self.works[number(id)].downloads).then_some(page + 1);
                json!({"rows": [row(number(id), "page", page)], "files": [page], "cursor": cursor})
            }
            (["works", id, "files", file], _) => json!({"rows": [row(number(id), "file", number(file))]}),
            (["works", _, "cancel"], _) => json!({}),
            _ => panic!("{} is no URL of ours", request.url),
        };
        reply(request, 200, HeaderMap::new(), &body)
    }

    fn start(&mut self, key: Option<&HeaderValue>, input: Option<String>, rng: &mut StdRng) -> usize {
        if let Some(id) = key.and_then(|key| self.by_idempotency_key.get(key)) {
            return *id;
        }
        let id = self.add_work(input, rng);
        self.by_idempotency_key.extend(key.map(|key| (key.clone(), id)));
        self.started.push(id);
        id
    }

    fn poll(&mut self, request: &Outgoing, id: usize, cursor: usize, mood: Mood) -> Reply {
        let (rows, work) = (self.plan.rows, &mut self.works[id]);
        let last = work.replies - 1;
        let has_cursors = matches!(rows, Rows::ByLink | Rows::ByCursor);
        let tag = |position: usize| HeaderValue::try_from(format!("\"{id}-{position}\"")).unwrap();
        let mut headers = HeaderMap::new();
        if rows == Rows::ByEtag {
            if request.etag.as_ref().is_some_and(|(_, shown)| *shown == tag(work.position)) {
                if mood != Mood::Well {
                    return reply(request, 304, headers, &Value::Null);
                }
                work.position += 1;
            }
            headers.insert("etag", tag(work.position));
        }
        // Work that is over stays so.
        let mood = if rows == Rows::ByEtag || work.position > last { Mood::Well } else { mood };
        let position = if has_cursors { cursor } else { work.position.min(last) };
        let status = match mood {
            Mood::Failing => "failed",
            Mood::Well if position == last => "done",
            _ => "running",
        };
        let mut body = json!({"work": id, "status": status, "files": (0..work.downloads).collect::<Vec<_>>()});
        if rows != Rows::ByEtag {
            body["at"] = json!(self.requests);
            work.position += usize::from(mood == Mood::Well && (!has_cursors || position == last));
        }
        if rows != Rows::None && (mood == Mood::Well || (mood == Mood::Failing && has_cursors)) {
            body["rows"] = json!([row(id, "reply", position)]);
        }
        let next = position + usize::from(mood == Mood::Well);
        if status == "running" && next > 0 {
            body["cursor"] = json!(next);
            body["link"] = json!(format!("/works/{id}?page={next}"));
        }
        reply(request, 200, headers, &body)
    }
}
