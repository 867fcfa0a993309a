//! A request's body and query, as templates.

use bytes::Bytes;

use super::formula::{Compiler, Formula, Moment};
use super::wire::{RequestFields, Values};
use crate::domain::expression::{Scope, Template};
use crate::domain::input::{Invalid, require, scalar_text};
use crate::domain::json::{Json, Kind};
use crate::domain::keywords::Failure;

/// Bounds the work of compiling and rendering one query or body.
const MAX_PIECES: usize = 1000;

/// The items of a query or a form.
#[derive(Default)]
pub struct Pairs(Vec<(String, Formula<Template>)>);

fn plain_pairs(values: &Values, field: &str) -> Result<Vec<(String, String)>, Invalid> {
    let mut pairs = Vec::new();
    for (name, value) in values.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))) {
        let single = (value.kind() != Kind::Array).then(|| value.clone());
        for item in value.items().chain(single) {
            let text = scalar_text(&item).ok_or_else(|| {
                Invalid::new(format!("{field}.{name}"), "must be a string, a number, a boolean or a list of these")
            })?;
            pairs.push((name.clone(), text));
            require(pairs.len() <= MAX_PIECES, field, "may hold at most 1,000 values")?;
        }
    }
    Ok(pairs)
}

fn encode_form(pairs: &[(String, String)]) -> Bytes {
    url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish().into()
}

impl Pairs {
    pub fn compile(values: &Values, field: &str, compiler: &mut Compiler) -> Result<Pairs, Invalid> {
        let compile = |(name, text): (String, String)| {
            let template = compiler.template(&text, format!("{field}.{name}"), Moment::Request)?;
            Ok((name, template))
        };
        plain_pairs(values, field)?.into_iter().map(compile).collect::<Result<_, _>>().map(Pairs)
    }

    /// An undefined or null value is left out, and a list repeats its name.
    pub fn render_query(&self, scope: &Scope) -> Result<Vec<(String, String)>, Failure> {
        let mut pairs = Vec::new();
        for (name, template) in &self.0 {
            let Some(value) = template.value(scope)? else { continue };
            match value.items(MAX_PIECES + 1) {
                Some(items) => pairs.extend(
                    items
                        .iter()
                        .filter(|item| item.kind() != Kind::Null)
                        .map(|item| (name.clone(), scalar_text(item).unwrap_or_else(|| item.text().to_owned()))),
                ),
                None => pairs.extend(value.to_text().map(|text| (name.clone(), text))),
            }
            if pairs.len() > MAX_PIECES {
                return Err(template.failure("gives more than 1,000 query values"));
            }
        }
        Ok(pairs)
    }
}

enum JsonTemplate {
    Fixed(Json),
    Text(Formula<Template>),
    List(Vec<JsonTemplate>),
    Object(Vec<(String, JsonTemplate)>),
}

impl JsonTemplate {
    fn compile(json: Json, field: String, compiler: &mut Compiler, pieces: &mut usize) -> Result<Self, Invalid> {
        *pieces += 1;
        require(*pieces <= MAX_PIECES, &field, "a body with templates may hold at most 1,000 values")?;
        if !json.text().contains("{{") {
            return Ok(JsonTemplate::Fixed(json));
        }
        Ok(match json.kind() {
            Kind::Array => JsonTemplate::List(
                (json.items().enumerate())
                    .map(|(index, item)| Self::compile(item, format!("{field}[{index}]"), compiler, pieces))
                    .collect::<Result<_, _>>()?,
            ),
            Kind::Object => JsonTemplate::Object(
                json.members()
                    .map(|(name, member)| {
                        Ok((name.to_string(), Self::compile(member, format!("{field}.{name}"), compiler, pieces)?))
                    })
                    .collect::<Result<_, Invalid>>()?,
            ),
            _ => JsonTemplate::Text(compiler.template(&json.as_str().unwrap_or_default(), field, Moment::Request)?),
        })
    }

    /// `None` where an object's member is to be left out.
    fn render_member(&self, scope: &Scope, room: &mut usize) -> Result<Option<String>, Failure> {
        let JsonTemplate::Text(template) = self else { return self.render(scope, room).map(Some) };
        let Some(json) = template.value(scope)?.and_then(|value| value.to_json()) else { return Ok(None) };
        spend(room, json.text(), template)?;
        Ok(Some(json.text().to_owned()))
    }

    fn render(&self, scope: &Scope, room: &mut usize) -> Result<String, Failure> {
        match self {
            JsonTemplate::Fixed(json) => Ok(json.text().to_owned()),
            JsonTemplate::Text(template) => {
                self.render_member(scope, room)?.ok_or_else(|| template.failure("is undefined or null"))
            }
            JsonTemplate::List(items) => {
                let items = items.iter().map(|item| item.render(scope, room)).collect::<Result<Vec<_>, _>>()?;
                Ok(format!("[{}]", items.join(",")))
            }
            JsonTemplate::Object(members) => {
                let mut rendered = Vec::new();
                for (name, member) in members {
                    let name = serde_json::Value::from(name.as_str());
                    rendered.extend(member.render_member(scope, room)?.map(|value| format!("{name}:{value}")));
                }
                Ok(format!("{{{}}}", rendered.join(",")))
            }
        }
    }
}

/// What all the templates of one body may add up to.
const MAX_RENDERED_BYTES: usize = 16 << 20;

fn spend(room: &mut usize, text: &str, template: &Formula<Template>) -> Result<(), Failure> {
    *room = room.checked_sub(text.len()).ok_or_else(|| template.failure("makes the body larger than 16 MiB"))?;
    Ok(())
}

enum Content {
    Fixed(Bytes),
    Json(JsonTemplate),
    Form(Pairs),
    Text(Formula<Template>),
}

pub struct Body {
    pub content_type: &'static str,
    content: Content,
}

impl Body {
    /// With `verbatim`, nothing in the body is a template.
    pub fn compile(
        fields: &RequestFields,
        field: &str,
        verbatim: bool,
        compiler: &mut Compiler,
    ) -> Result<Option<Body>, Invalid> {
        // Generated clients send an empty map for a form that was never set.
        let form = fields.form.as_ref().filter(|form| !form.is_empty());
        let fixed = |text: &str| Content::Fixed(Bytes::copy_from_slice(text.as_bytes()));
        let (content_type, content) = match (&fields.json, form, &fields.text) {
            (None, None, None) => return Ok(None),
            (Some(json), None, None) if verbatim => ("application/json", fixed(json.text())),
            (Some(json), None, None) => {
                let template = JsonTemplate::compile(json.clone(), format!("{field}.json"), compiler, &mut 0)?;
                ("application/json", Content::Json(template))
            }
            (None, Some(form), None) => {
                let field = format!("{field}.form");
                let content = match verbatim {
                    true => Content::Fixed(encode_form(&plain_pairs(form, &field)?)),
                    false => Content::Form(Pairs::compile(form, &field, compiler)?),
                };
                ("application/x-www-form-urlencoded", content)
            }
            (None, None, Some(text)) if verbatim => ("text/plain; charset=utf-8", fixed(text)),
            (None, None, Some(text)) => {
                let template = compiler.template(text, format!("{field}.text"), Moment::Request)?;
                ("text/plain; charset=utf-8", Content::Text(template))
            }
            _ => return Err(Invalid::new(field, "takes only one of json, form and text")),
        };
        Ok(Some(Body { content_type, content }))
    }

    pub fn render(&self, scope: &Scope) -> Result<Bytes, Failure> {
        let mut room = MAX_RENDERED_BYTES;
        Ok(match &self.content {
            Content::Fixed(bytes) => bytes.clone(),
            Content::Json(template) => template.render(scope, &mut room)?.into(),
            Content::Text(template) => template.text(scope)?.into(),
            Content::Form(Pairs(pairs)) => {
                let render = |(name, template): &(String, Formula<Template>)| {
                    let text = template.text(scope)?;
                    spend(&mut room, &text, template).map(|()| (name.clone(), text))
                };
                encode_form(&pairs.iter().map(render).collect::<Result<Vec<_>, _>>()?)
            }
        })
    }
}
