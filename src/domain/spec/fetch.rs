//! The entries of a job's `fetch`.

use url::Url;

use super::formula::{Compiler, Formula, Moment, Site};
use super::request::RequestSpec;
use super::status::check_delay;
use super::wire::FetchFields;
use crate::domain::input::Invalid;
use crate::domain::keywords::Phase;
use crate::domain::upstream::check_name;
use crate::expression::Expression;

pub struct FetchSpec {
    pub name: String,
    pub request: RequestSpec,
    /// The index of the earlier entry whose parts this one is made for.
    pub from: Option<u32>,
    pub when: Option<Formula<Expression>>,
    pub for_each: Option<Formula<Expression>>,
    pub next: Option<Formula<Expression>>,
    pub delay: f64,
}

pub fn compile_entries(
    entries: &[FetchFields],
    base_url: Option<&Url>,
    compiler: &mut Compiler,
) -> Result<Vec<FetchSpec>, Invalid> {
    let mut compiled: Vec<FetchSpec> = Vec::with_capacity(entries.len());
    for (index, entry) in entries.iter().enumerate() {
        let field = |name: &str| format!("fetch[{index}].{name}");
        let from = entry.from.as_deref().map(|name| {
            let earlier = compiled.iter().rposition(|earlier| earlier.name == name.trim());
            earlier
                .map(|index| index as u32)
                .ok_or_else(|| Invalid::new(field("from"), "must be the name of an earlier entry"))
        });
        compiler.site = Site::Fetch(index);
        compiled.push(FetchSpec {
            name: check_name(&entry.name, &field("name"))?,
            request: RequestSpec::compile(&entry.request, field("request"), Phase::Fetch, base_url, compiler)?,
            from: from.transpose()?,
            when: compiler.optional(&entry.when, || field("when"), Moment::Request)?,
            for_each: compiler.optional(&entry.for_each, || field("for_each"), Moment::Request)?,
            next: compiler.optional(&entry.next, || field("next"), Moment::Reply)?,
            delay: check_delay(entry.delay, || field("delay"))?.unwrap_or(0.0),
        });
    }
    Ok(compiled)
}
