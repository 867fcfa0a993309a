//! The messages that a job sends for an event. They are rendered before the write that stores the event.
//!
//! Those of an ending show the job's response and its first parts as they will be after that write. What the job does
//! not have in memory is read first: [`Job::lacking_result`] says what.

use bytes::Bytes;

use super::Job;
use super::effects::{Effects, Shelves};
use super::progress::{Part, ReplyKind};
use crate::domain::events::message::{Message, webhook_body};
use crate::domain::links::Links;
use crate::domain::view::{Event, JobView};
use crate::expression::Scope;
use crate::formats::json::Json;

pub const PARTS_IN_MESSAGE: usize = 100;

/// What is to be read for the messages of an ending.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct LackingResult {
    pub body: Option<ReplyKind>,
    pub shown_parts: bool,
    /// Those that wait or are set aside, which the ending may bring to light.
    pub hidden_parts: bool,
}

/// The answer to a [`LackingResult`].
#[derive(Default)]
pub struct StoredResult {
    pub body: Option<Bytes>,
    pub parts: FirstParts,
}

/// The first [`PARTS_IN_MESSAGE`] of each kind of part.
pub type FirstParts = Shelves<Part, Part>;

impl FirstParts {
    /// The first that callers will see once the effects are stored.
    fn shown_after(mut self, effects: &Effects) -> Vec<Part> {
        if let Some(reply) = &effects.kept_reply {
            self.shelf_for(reply).insert(reply.part.page, reply.part.clone());
        }
        self.downloads.extend(effects.part.as_ref().map(|new| (new.key, new.part.clone())));
        self.make_moves(&effects.parts_moves);
        self.kept.into_values().chain(self.downloads.into_values()).take(PARTS_IN_MESSAGE).collect()
    }
}

impl Job {
    /// The event among the effects that is stored, if it has any message. An earlier one is a change of progress, which
    /// the latest includes.
    fn event_to_send<'e>(&self, effects: &'e Effects) -> Option<&'e Event> {
        let is_wanted = |event: &&Event| {
            self.spec.webhook.as_ref().is_some_and(|webhook| webhook.wants(event.kind))
                || self.spec.notify.iter().any(|entry| entry.wants(event.job.state))
        };
        effects.events.last().filter(is_wanted)
    }

    /// `None` if [`Job::messages`] needs nothing from the store.
    pub fn lacking_result(&self, effects: &Effects) -> Option<LackingResult> {
        let view = &self.event_to_send(effects).filter(|event| event.job.state.has_ended())?.job;
        let new_parts =
            u32::from(effects.part.is_some()) + u32::from(effects.kept_reply.as_ref().is_some_and(|kept| !kept.waits));
        let hidden_parts = view.part_count.is_some() && !effects.parts_moves.is_empty();
        let lacking = LackingResult {
            body: self.inlined_reply(view).filter(|kind| self.body_in_memory(*kind, effects).is_none()),
            shown_parts: hidden_parts || view.part_count.is_some_and(|count| count > new_parts),
            hidden_parts,
        };
        Some(lacking).filter(|lacking| *lacking != LackingResult::default())
    }

    /// The URLs of parts start with `public_url`. `links` is called only for an ending that needs them.
    pub fn messages(
        &self,
        effects: &Effects,
        stored: &StoredResult,
        public_url: &str,
        links: impl FnOnce(&JobView) -> Links,
    ) -> Vec<Message> {
        let Some(event) = self.event_to_send(effects) else { return Vec::new() };
        let mut view = event.job.clone();
        if view.state.has_ended() {
            let body =
                self.inlined_reply(&view).and_then(|kind| self.body_in_memory(kind, effects).or(stored.body.as_ref()));
            if let Some(body) = body {
                view.set_body(body.clone());
            }
            if view.part_count.is_some() {
                view.set_parts(stored.parts.clone().shown_after(effects), public_url);
            }
        }
        let webhook = self.spec.webhook.as_ref().filter(|webhook| webhook.wants(event.kind));
        let webhook_has_links = webhook.is_some_and(|webhook| webhook.fields.links == Some(true));
        let links = (view.state.has_ended() && (webhook_has_links || self.spec.reads_links)).then(|| links(&view));
        let mut messages = Vec::from_iter(webhook.map(|webhook| {
            let body = webhook_body(event.kind, event.at, &view, links.as_ref().filter(|_| webhook_has_links));
            Message::webhook(webhook, self.progress.trace(self.id), event.kind, body)
        }));
        let entries: Vec<_> = self.spec.notify.iter().filter(|entry| entry.wants(view.state)).collect();
        if !entries.is_empty() {
            let given = self.spec.given_scope();
            let ending = Scope { job: as_json(view), links: links.as_ref().and_then(to_json), ..given.clone() };
            messages.extend(
                entries.into_iter().map(|entry| Message::of_notify(entry.index, entry.render(&given, &ending))),
            );
        }
        messages
    }

    fn inlined_reply(&self, view: &JobView) -> Option<ReplyKind> {
        Some(self.progress.response.as_ref().filter(|_| view.inlines_body())?.kind)
    }

    fn body_in_memory<'a>(&'a self, kind: ReplyKind, effects: &'a Effects) -> Option<&'a Bytes> {
        let unsaved = effects.replies.iter().rfind(|(unsaved, _)| *unsaved == kind).map(|(_, reply)| reply);
        Some(&unsaved.or(self.reply(kind))?.body)
    }
}

/// An upstream's reply that is nested to the limit of depth is too deep inside the job. It must not silence the message.
fn as_json(mut job: JobView) -> Option<Json> {
    to_json(&job).or_else(|| {
        job.response.as_mut()?.json = None;
        to_json(&job)
    })
}

fn to_json(value: &impl serde::Serialize) -> Option<Json> {
    Json::parse(serde_json::to_vec(value).ok()?.into())
}
