//! The names that an expression may use, and what they stand for.
//!
//! A new name needs a line in `names!`, a field of [`Scope`], an arm of [`Scope::look_up`] and a row in
//! `docs/expressions.md`.

use std::sync::Arc;

use bytes::Bytes;

use super::access::{read_json, reply_field};
use super::budget::Budget;
use super::data::{Data, ReplyView};
use super::error::Evaluated;
use super::number::Number;
use crate::formats::json::Json;
use crate::formats::reply::Reply;

macro_rules! names {
    ($($variant:ident = $spelling:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Name {
            $($variant,)*
        }

        impl Name {
            pub const ALL: [Name; [$($spelling),*].len()] = [$(Name::$variant),*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Name::$variant => $spelling,)*
                }
            }
        }
    };
}

names! {
    Code = "code",
    Headers = "headers",
    Body = "body",
    Text = "text",
    Xml = "xml",
    Method = "method",
    Size = "size",
    Sha256 = "sha256",
    Md5 = "md5",
    Status = "status",
    Attempt = "attempt",
    Elapsed = "elapsed",
    Submit = "submit",
    Poll = "poll",
    Steps = "steps",
    Source = "source",
    Parts = "parts",
    Files = "files",
    CallbackUrl = "callback_url",
    RemoteId = "remote_id",
    Ids = "ids",
    Vars = "vars",
    Row = "row",
    JobId = "job_id",
    Item = "item",
    Cursor = "cursor",
    Outcome = "outcome",
    Job = "job",
    Links = "links",
    Interval = "interval",
    GiveUp = "give_up",
}

/// What the names in an expression stand for. Whatever is `None` is undefined.
#[derive(Clone, Default)]
pub struct Scope {
    /// Gives `code`, `headers`, `body`, `text`, `xml`, `method`, `size`, `sha256` and `md5`.
    pub reply: Option<Arc<Reply>>,
    pub status: Option<String>,
    pub attempt: u32,
    pub elapsed: f64,
    pub submit: Option<Arc<Reply>>,
    pub poll: Option<Arc<Reply>>,
    /// `poll.url`, which is there before any reply and wins over the URL of `poll`.
    pub poll_url: Option<String>,
    /// The reply of each `prepare` step that has been taken, by the step's name.
    pub steps: Vec<(String, Arc<Reply>)>,
    /// The part that a fetch entry's `from` names: its reply and its `item`.
    pub source: Option<(Arc<Reply>, Option<Json>)>,
    /// Only `output` is given them.
    pub parts: Vec<ScopePart>,
    pub files: Option<Json>,
    pub callback_url: Option<String>,
    pub remote_id: Option<Json>,
    /// Only for the request of `poll_many`.
    pub ids: Option<Json>,
    /// Its member `row` is also the name `row`.
    pub vars: Option<Json>,
    pub job_id: String,
    pub item: Option<Json>,
    pub cursor: Option<Json>,
    pub outcome: Option<&'static str>,
    /// With `links`, only for `notify`.
    pub job: Option<Json>,
    pub links: Option<Json>,
    pub interval: Option<f64>,
}

/// A stored part.
#[derive(Clone)]
pub struct ScopePart {
    /// That of its `fetch` entry.
    pub name: String,
    pub item: Option<Json>,
    pub reply: Arc<Reply>,
}

impl ScopePart {
    fn view(&self, budget: &Budget) -> Evaluated<Data> {
        let (url, name) = (copy(self.reply.url.as_str(), budget)?, Some(copy(&self.name, budget)?));
        Ok(Data::Reply(Arc::new(ReplyView { reply: Some(self.reply.clone()), url, item: self.item.clone(), name })))
    }
}

impl Scope {
    pub(super) fn look_up(&self, name: Name, budget: &Budget) -> Evaluated<Data> {
        match name {
            Name::Code | Name::Headers | Name::Body | Name::Text | Name::Xml | Name::Method => {
                self.reply.as_ref().map_or(Ok(Data::Undefined), |reply| reply_field(reply, name.as_str(), budget))
            }
            Name::Size => Ok(self.reply.as_ref().map_or(Data::Undefined, |reply| Data::int(reply.size() as i64))),
            Name::Sha256 => digest(self.reply.as_deref(), |reply| Some(hex::encode(reply.sha256())), budget),
            Name::Md5 => digest(self.reply.as_deref(), |reply| reply.md5().map(hex::encode), budget),
            Name::Status => text(self.status.as_deref(), budget),
            Name::Attempt => Ok(Data::int(self.attempt)),
            Name::Elapsed => Ok(seconds(Some(self.elapsed))),
            Name::Submit => reply_view(self.submit.as_ref(), None, None, budget),
            Name::Poll => reply_view(self.poll.as_ref(), self.poll_url.as_deref(), None, budget),
            Name::Steps => replies_by_name(&self.steps, budget),
            Name::Source => match &self.source {
                Some((reply, item)) => reply_view(Some(reply), None, item.as_ref(), budget),
                None => Ok(Data::Undefined),
            },
            Name::Parts => {
                let views = self.parts.iter().map(|part| part.view(budget));
                Ok(Data::List(Arc::new(views.collect::<Evaluated<_>>()?)))
            }
            Name::Files => read_json(self.files.clone(), budget),
            Name::CallbackUrl => text(self.callback_url.as_deref(), budget),
            Name::RemoteId => read_json(self.remote_id.clone(), budget),
            Name::Ids => read_json(self.ids.clone(), budget),
            Name::Vars => read_json(self.vars.clone(), budget),
            Name::Row => read_json(self.vars.as_ref().and_then(|vars| vars.get("row")), budget),
            Name::JobId => text(Some(&self.job_id), budget),
            Name::Item => read_json(self.item.clone(), budget),
            Name::Cursor => read_json(self.cursor.clone(), budget),
            Name::Outcome => text(self.outcome, budget),
            Name::Job => read_json(self.job.clone(), budget),
            Name::Links => read_json(self.links.clone(), budget),
            Name::Interval => Ok(seconds(self.interval)),
            // The compiler accepts it only as a call. It is a name so that callers can ask whether it is used.
            Name::GiveUp => Ok(Data::Undefined),
        }
    }
}

fn copy(text: &str, budget: &Budget) -> Evaluated<Bytes> {
    budget.spend(text.len())?;
    Ok(Bytes::copy_from_slice(text.as_bytes()))
}

fn text(text: Option<&str>, budget: &Budget) -> Evaluated<Data> {
    text.map_or(Ok(Data::Undefined), |text| copy(text, budget).map(Data::Text))
}

fn digest(reply: Option<&Reply>, of: fn(&Reply) -> Option<String>, budget: &Budget) -> Evaluated<Data> {
    let Some(reply) = reply else { return Ok(Data::Undefined) };
    budget.spend(if reply.digests.is_some() { 0 } else { reply.body.len() })?;
    text(of(reply).as_deref(), budget)
}

fn seconds(seconds: Option<f64>) -> Data {
    seconds.filter(|seconds| !seconds.is_nan()).map_or(Data::Undefined, |seconds| Number::Float(seconds).into())
}

/// A given `url` wins over the reply's own. With neither, the view is undefined.
fn reply_view(reply: Option<&Arc<Reply>>, url: Option<&str>, item: Option<&Json>, budget: &Budget) -> Evaluated<Data> {
    let Some(url) = url.or(reply.map(|reply| reply.url.as_str())) else { return Ok(Data::Undefined) };
    Ok(Data::Reply(Arc::new(ReplyView {
        reply: reply.cloned(),
        url: copy(url, budget)?,
        item: item.cloned(),
        name: None,
    })))
}

fn replies_by_name(replies: &[(String, Arc<Reply>)], budget: &Budget) -> Evaluated<Data> {
    let members =
        replies.iter().map(|(name, reply)| Ok((copy(name, budget)?, reply_view(Some(reply), None, None, budget)?)));
    Ok(Data::Map(Arc::new(members.collect::<Evaluated<_>>()?)))
}

/// A set of names, with one bit for each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Names(u64);

const _: () = assert!(Name::ALL.len() <= u64::BITS as usize);

impl Names {
    pub fn has(self, name: Name) -> bool {
        self.0 & (1 << name as u32) != 0
    }

    pub(super) fn with(self, name: Name) -> Names {
        Names(self.0 | (1 << name as u32))
    }
}
