//! A request's body and query, as templates.

use bytes::Bytes;

use super::formula::{Compiler, Formula, IfAbsent, Moment};
use super::json_template::{Emptied, JsonTemplate, MAX_PIECES, MAX_RENDERED_BYTES, spend};
use super::overlay;
use super::wire::{RequestFields, Values};
use crate::domain::input::{Invalid, require, scalar_text};
use crate::domain::keywords::Failure;
use crate::expression::{Scope, Template};
use crate::formats::json::{Json, Kind};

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
    pub fn compile(values: &Values, field: &str, absent: IfAbsent, compiler: &mut Compiler) -> Result<Pairs, Invalid> {
        let compile = |(name, text): (String, String)| {
            let template = compiler.template(&text, format!("{field}.{name}"), Moment::Request, absent)?;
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

enum Content {
    Fixed(Bytes),
    Json(JsonTemplate),
    Form(Pairs),
    Text(Formula<Template>),
    /// A literal body, if there is one, and the `fill` that goes under it.
    FilledJson(Option<Json>, JsonTemplate),
    FilledForm(Vec<(String, String)>, Pairs),
}

pub struct BodySpec {
    pub content_type: &'static str,
    content: Content,
}

/// Whether the strings of a body are templates.
#[derive(Clone, Copy, PartialEq)]
pub enum BodyStrings {
    Templates,
    Literal,
}

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const TEXT: &str = "text/plain; charset=utf-8";

impl BodySpec {
    pub fn compile(
        fields: &RequestFields,
        field: &str,
        strings: BodyStrings,
        compiler: &mut Compiler,
    ) -> Result<Option<BodySpec>, Invalid> {
        // Generated clients send an empty map for a form or a fill that was never set.
        let form = fields.form.as_ref().filter(|form| !form.is_empty());
        let fill = fields.fill.as_ref().filter(|fill| !fill.is_blank());
        let bodies = [fields.json.is_some(), form.is_some(), fields.text.is_some()];
        require(
            bodies.iter().filter(|is_given| **is_given).count() <= 1,
            field,
            "takes only one of json, form and text",
        )?;
        let within = |name: &str| format!("{field}.{name}");
        let is_literal = strings == BodyStrings::Literal;
        let fixed = |text: &str| Content::Fixed(Bytes::copy_from_slice(text.as_bytes()));
        let (content_type, content) = if let Some(fill) = fill {
            require(is_literal, &within("fill"), "belongs in submit only; here the body's own strings are templates")?;
            require(fields.text.is_none(), &within("fill"), "needs a json or form body to be merged into, not text")?;
            compile_fill(fill, fields.json.clone(), form, field, compiler)?
        } else if let Some(json) = &fields.json {
            let template =
                |compiler| JsonTemplate::compile(json.clone(), within("json"), IfAbsent::IsLeftOut, compiler);
            (JSON, if is_literal { fixed(json.text()) } else { Content::Json(template(compiler)?) })
        } else if let Some(form) = form {
            let content = match strings {
                BodyStrings::Literal => Content::Fixed(encode_form(&plain_pairs(form, &within("form"))?)),
                BodyStrings::Templates => {
                    Content::Form(Pairs::compile(form, &within("form"), IfAbsent::Fails, compiler)?)
                }
            };
            (FORM, content)
        } else if let Some(text) = &fields.text {
            let mut template = || compiler.template(text, within("text"), Moment::Request, IfAbsent::Fails);
            (TEXT, if is_literal { fixed(text) } else { Content::Text(template()?) })
        } else {
            return Ok(None);
        };
        Ok(Some(BodySpec { content_type, content }))
    }

    /// `None` for a `fill` that adds nothing to no body.
    pub fn render(&self, scope: &Scope) -> Result<Option<Bytes>, Failure> {
        let mut bytes_left = MAX_RENDERED_BYTES;
        Ok(Some(match &self.content {
            Content::Fixed(bytes) => bytes.clone(),
            Content::Json(template) => template.render(scope, Emptied::Stays, &mut bytes_left)?.into(),
            Content::Text(template) => template.text(scope)?.into(),
            Content::Form(Pairs(pairs)) => {
                let render = |(name, template): &(String, Formula<Template>)| {
                    let text = template.text(scope)?;
                    spend(&mut bytes_left, &text, template).map(|()| (name.clone(), text))
                };
                encode_form(&pairs.iter().map(render).collect::<Result<Vec<_>, _>>()?)
            }
            Content::FilledJson(literal, fill) => {
                let fill = fill.render_member(scope, Emptied::IsLeftOut, &mut bytes_left)?;
                let body = match (literal.clone(), fill.and_then(|text| Json::parse(text.into()))) {
                    (Some(literal), Some(fill)) => Some(overlay::json(literal, fill)),
                    (literal, fill) => literal.or(fill),
                };
                return Ok(body.map(|json| json.bytes().clone()));
            }
            Content::FilledForm(literal, fill) => {
                let mut added = fill.render_query(scope)?;
                added.retain(|(name, _)| literal.iter().all(|(given, _)| given != name));
                encode_form(&[literal.clone(), added].concat())
            }
        }))
    }
}

fn compile_fill(
    fill: &Json,
    json: Option<Json>,
    form: Option<&Values>,
    field: &str,
    compiler: &mut Compiler,
) -> Result<(&'static str, Content), Invalid> {
    let fill_field = format!("{field}.fill");
    require(fill.kind() == Kind::Object, &fill_field, "must be an object of templates")?;
    let Some(form) = form else {
        let template = JsonTemplate::compile(fill.clone(), fill_field, IfAbsent::IsLeftOut, compiler)?;
        return Ok((JSON, Content::FilledJson(json, template)));
    };
    let values =
        fill.members().map(|(name, value)| (name.into_owned(), Some(value).filter(|value| value.kind() != Kind::Null)));
    let pairs = Pairs::compile(&values.collect(), &fill_field, IfAbsent::IsLeftOut, compiler)?;
    Ok((FORM, Content::FilledForm(plain_pairs(form, &format!("{field}.form"))?, pairs)))
}
