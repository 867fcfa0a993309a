//! The controls that narrow the list of jobs.

use maud::{Markup, html};

use super::format::count;
use super::selection::PageFilters;
use crate::domain::keywords::{DeliveryFilter, ErrorCode, State};
use crate::web::link;
use crate::web::query::ACTIVE;

/// `counts` are of the jobs that the selection's other filters leave.
pub fn state_tiles(counts: &[(State, i64)], selection: &PageFilters) -> Markup {
    let tile = |word: &str, number: i64, target: PageFilters, is_current: bool| {
        html! {
            a.tile.(word).zero[number == 0] href=(target.url()) aria-current=[is_current.then_some("true")] {
                span { (word.replace('_', " ")) } " " b { (count(number)) }
            }
        }
    };
    let total = counts.iter().map(|(_, number)| number).sum();
    let active = counts.iter().filter(|(state, _)| !state.has_ended()).map(|(_, number)| number).sum();
    html! {
        nav.tiles aria-label="States" {
            (tile("all", total, selection.without("state"), selection.get("state").is_none()))
            (tile(ACTIVE, active, selection.with("state", ACTIVE), selection.has("state", ACTIVE)))
            @for (word, number) in counts.iter().map(|&(state, number)| (state.as_str(), number)) {
                (tile(word, number, selection.with("state", word), selection.has("state", word)))
            }
        }
    }
}

pub fn form(selection: &PageFilters) -> Markup {
    let choice = |title: &str, name: &str, words: &[&str]| {
        html! {
            label {
                span { (title) }
                select name=(name) {
                    option value="" { "any" }
                    @for word in words { option selected[selection.has(name, word)] { (word) } }
                }
            }
        }
    };
    let field = |title: &str, name: &str, value: Option<&str>, example: &str| {
        html! { label { span { (title) } input name=(name) value=[value] placeholder=(example) spellcheck="false"; } }
    };
    let text = |title: &str, name: &str, example: &str| field(title, name, selection.get(name), example);
    let error_codes: Vec<_> = ErrorCode::ALL.iter().map(|code| code.as_str()).collect();
    let deliveries: Vec<_> = DeliveryFilter::ALL.iter().map(|filter| filter.as_str()).collect();
    html! {
        // The script folds it on a narrow screen.
        details #filters open data-keep {
            summary { h2 { "Filters" } " " span.muted { (selection.in_words()) } }
            form.filters action=(link("/ui")) autocomplete="off" {
                @for name in ["state", "limit"] {
                    @if let Some(value) = selection.get(name) { input type="hidden" name=(name) value=(value); }
                }
                @for label in selection.all("label").map(Some).chain([None]) {
                    (field("Label", "label", label, "name:value"))
                }
                (text("Group", "group", ""))
                (text("Upstream", "upstream", "api.example.com"))
                @if selection.get("remote_id").is_some() { (text("Remote id", "remote_id", "")) }
                (choice("Error", "error_code", &error_codes))
                (choice("Webhook", "delivery", &deliveries))
                (text("Created after (UTC)", "created_after", "2027-01-31"))
                (text("Created before (UTC)", "created_before", "2027-02-01"))
                (text("Ended after (UTC)", "finished_after", "2027-01-31 12:00"))
                .buttons {
                    label.check {
                        input type="checkbox" name="retrying" value="true" checked[selection.has("retrying", "true")];
                        "Retrying"
                    }
                    button { "Filter" }
                    @if !selection.is_empty() { a href=(link("/ui")) { "Clear" } }
                }
            }
        }
    }
}
