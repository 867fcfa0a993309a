//! `poll_many`: the request that asks after many jobs, and how its reply is split among them.

use std::collections::HashMap;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use url::Url;

use super::formula::{Compiler, Formula, Moment, Site};
use super::request::RequestSpec;
use super::wire::JobRequest;
use crate::domain::input::{Invalid, require};
use crate::domain::keywords::{Failure, Phase};
use crate::expression::{Expression, Name, Scope};
use crate::formats::json::Json;
use crate::formats::reply::Reply;

const DEFAULT_MAX: u64 = 100;
/// A longer list is no answer to a thousand ids, and reading only some of it could hide that an item is doubled.
const MAX_ITEMS: usize = 10_000;

pub struct PollMany {
    pub request: RequestSpec,
    items: Formula<Expression>,
    id: Formula<Expression>,
    pub max: usize,
    pub item_use: ItemUse,
    /// Of the sources that make the request and split its reply. Jobs that share must agree on them.
    pub digest: [u8; 32],
}

/// What a job does with its item.
pub enum ItemUse {
    Pending(Formula<Expression>),
    Reply(Formula<Expression>),
}

impl PollMany {
    pub(super) fn compile(
        job: &JobRequest,
        base_url: Option<&Url>,
        compiler: &mut Compiler,
    ) -> Result<Option<PollMany>, Invalid> {
        let Some(fields) = &job.poll_many else { return Ok(None) };
        let field = "poll_many.request";
        let given = fields.request.as_ref().filter(|request| request.url.is_some());
        let given = given.ok_or_else(|| Invalid::new("poll_many.request.url", "is required"))?;
        let has_upload = given.file.is_some() || given.multipart.as_ref().is_some_and(|form| !form.is_empty());
        require(!has_upload, field, "cannot send a file or multipart; use json, form or text")?;
        compiler.site = Site::SharedRequest;
        let request = RequestSpec::compile(given, field.into(), Phase::Poll, base_url, compiler)?;
        compiler.site = Site::Other;
        require(compiler.reads_ids, field, "must use `ids`, as in {{ ids | join(',') }}, or \"{{ ids }}\" in json")?;
        let max = fields.max.unwrap_or(DEFAULT_MAX);
        require((1..=1000).contains(&max), "poll_many.max", "must be from 1 to 1,000")?;

        let mut optional = |source: &Option<String>, name: &str| {
            compiler.optional(source, || format!("poll_many.{name}"), Moment::Reply)
        };
        let items = optional(&fields.items, "items")?;
        let items = items.ok_or_else(|| Invalid::new("poll_many.items", "is required, such as body.results"))?;
        let id = optional(&fields.id, "id")?;
        let id = id.ok_or_else(|| Invalid::new("poll_many.id", "is required, such as item.id"))?;
        require(id.inner.reads(Name::Item), "poll_many.id", "must read `item`, as item.id does")?;
        let item_use = match (optional(&fields.pending, "pending")?, optional(&fields.reply, "reply")?) {
            (Some(pending), None) => ItemUse::Pending(pending),
            (None, Some(reply)) => ItemUse::Reply(reply),
            _ => return Err(Invalid::new("poll_many", "takes exactly one of `pending` and `reply`")),
        };
        let sources = serde_json::to_vec(&(given, &fields.items, &fields.id, max, &job.lets)).unwrap_or_default();
        Ok(Some(PollMany { request, items, id, max: max as usize, item_use, digest: Sha256::digest(sources).into() }))
    }

    pub fn splits_by_vars(&self) -> bool {
        [&self.items, &self.id].iter().any(|formula| formula.inner.reads(Name::Vars) || formula.inner.reads(Name::Row))
    }

    /// The reply's items by the text of their ids. An id that comes twice has `None`.
    pub fn split(&self, reply: &Arc<Reply>, vars: Option<Json>) -> Result<HashMap<String, Option<Json>>, Failure> {
        let mut scope = Scope { reply: Some(reply.clone()), vars, ..Scope::default() };
        let items = self.items.eval(&scope)?.items(MAX_ITEMS + 1).ok_or_else(|| self.items.failure("gives no list"))?;
        if items.len() > MAX_ITEMS {
            return Err(self.items.failure("gives more than 10,000 items"));
        }
        let mut by_id: HashMap<String, Option<Json>> = HashMap::new();
        for item in items {
            scope.item = Some(item.clone());
            if let Some(id) = self.id.eval(&scope).ok().and_then(|id| id.to_text()) {
                by_id.entry(id).and_modify(|earlier| *earlier = None).or_insert(Some(item));
            }
        }
        Ok(by_id)
    }
}
