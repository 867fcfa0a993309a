use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::builtins::{self, FILTERS, METHODS, TESTS};
use super::compile::HIGHER_FILTERS;
use super::*;
use crate::formats::json::Json;
use crate::formats::reply::Reply;

const MANUAL: &str = include_str!("../../docs/expressions.md");

fn reply(body: impl Into<Bytes>) -> Option<Arc<Reply>> {
    let mut headers = HeaderMap::new();
    headers.insert("x-region", HeaderValue::from_static("eu"));
    headers.append("vary", HeaderValue::from_static("a"));
    headers.append("vary", HeaderValue::from_static("b"));
    Some(Arc::new(Reply::new(
        http::Method::GET,
        200,
        headers,
        body.into(),
        "https://example.com/answered".parse().unwrap(),
    )))
}

fn json(text: &'static str) -> Option<Json> {
    Json::parse(text.into())
}

fn scope_with(body: impl Into<Bytes>) -> Scope {
    Scope { reply: reply(body), vars: json(r#"{"token": "SECRET"}"#), ..Scope::default() }
}

/// The scope of the manual's examples.
fn scope() -> Scope {
    scope_with(MANUAL.split("```text").nth(1).unwrap().split("```").next().unwrap())
}

/// The result as compact JSON, or `undefined`, or `error`.
fn shown(source: &str, scope: &Scope) -> String {
    match Expression::compile(source).unwrap_or_else(|error| panic!("{source}: {error}")).eval(scope) {
        Ok(value) => value.to_json().map_or("undefined".into(), |json| {
            let mut compact = Vec::new();
            json.write_compact(&mut compact);
            String::from_utf8(compact).unwrap()
        }),
        Err(_) => "error".into(),
    }
}

fn check(scope: &Scope, cases: &[(&str, &str)]) {
    for (source, expected) in cases {
        assert_eq!(shown(source, scope), *expected, "{source}");
    }
}

fn template(source: &str) -> Template {
    Template::compile(source).unwrap_or_else(|error| panic!("{source}: {error}"))
}

/// The first two cells of each row of the manual's tables whose first heading is `heading`.
fn examples(heading: &str) -> Vec<(String, String)> {
    let tables = MANUAL.replace("\r\n", "\n");
    let tables = tables.split("\n\n").filter(|block| block.starts_with(&format!("| {heading} |")));
    let rows = tables.flat_map(|table| table.lines().skip(2)).map(|row| {
        let mut cells = row[2..].split(" | ").map(|cell| cell.trim_matches('`').replace("\\|", "|"));
        (cells.next().unwrap(), cells.next().unwrap())
    });
    let rows: Vec<_> = rows.collect();
    assert!(!rows.is_empty(), "no table of {heading}");
    rows
}

#[test]
fn the_manuals_examples_hold() {
    let scope = scope();
    for (source, expected) in examples("Expression") {
        assert_eq!(shown(&source, &scope), expected, "{source}");
    }
    let xml = scope_with(MANUAL.split("```xml").nth(1).unwrap().split("```").next().unwrap());
    for (source, expected) in examples("XML expression") {
        assert_eq!(shown(&source, &xml), expected, "{source}");
    }
    for (source, expected) in examples("Template") {
        assert_eq!(template(&source).render(&scope).unwrap_or("error".into()), expected, "{source}");
    }
    for (source, expected) in examples("URL template") {
        assert_eq!(template(&source).render_url(&scope).unwrap_or("error".into()), expected, "{source}");
    }
}

#[test]
fn the_manual_lists_everything() {
    let quoted = |name: &str| MANUAL.contains(&format!("`{name}`")) || MANUAL.contains(&format!("`{name}("));
    for name in builtins::names(FILTERS).chain(HIGHER_FILTERS) {
        assert!(quoted(name) || MANUAL.contains(&format!("\\| {name}")), "{name}");
    }
    for name in builtins::names(TESTS).chain(builtins::names(METHODS)).chain(Name::ALL.map(Name::as_str)) {
        assert!(quoted(name), "{name}");
    }
}

#[test]
fn a_branch_that_is_not_taken_uses_no_name() {
    let (_, used) =
        Expression::compile("headers['x-region'] or body.next").unwrap().eval_noting_names(&scope()).unwrap();
    assert!(used.has(Name::Headers) && !used.has(Name::Body));
}

#[test]
fn only_plain_paths_are_required() {
    let required =
        template("{{ vars.a.b[0] }}{{ item }}{{ vars.c or 1 }}{{ steps['d'].body }}{{ vars.e | lower }}").required();
    assert_eq!(required, [(Name::Vars, Some("a".into())), (Name::Item, None), (Name::Steps, Some("d".into()))]);
}

#[test]
fn every_name_reads_its_part_of_the_scope() {
    let full = Scope {
        reply: reply(&b"\xef\xbb\xbfOK \xff"[..]),
        status: Some("queued".into()),
        attempt: 3,
        elapsed: 1.5,
        submit: reply(r#"{"id": 7}"#),
        poll: reply("[1]"),
        poll_url: Some("https://example.com/polled".into()),
        steps: vec![("upload".into(), reply("<File id='f'/>").unwrap())],
        source: Some((reply("[2]").unwrap(), json("5"))),
        parts: vec![super::scope::ScopePart { name: "page".into(), item: json("6"), reply: reply("[3]").unwrap() }],
        job: json(r#"{"state": "failed"}"#),
        links: json(r#"{"result": "/r"}"#),
        files: json(r#"{"input": {"size": 9}}"#),
        callback_url: Some("https://example.com/back".into()),
        remote_id: Some(Json::string("r")),
        ids: json(r#"["r", 2]"#),
        vars: json(r#"{"a": 1}"#),
        job_id: "j".into(),
        item: json("null"),
        cursor: json("\"c\""),
        outcome: Some("failed"),
        interval: Some(2.0),
    };
    check(
        &full,
        &[
            ("[code, text, body is defined, headers.VARY]", "[200,\"OK \u{fffd}\",false,\"a, b\"]"),
            ("ids | join(',') == 'r,2'", "true"),
            ("[status, attempt, elapsed, remote_id, vars.a, job_id]", r#"["queued",3,1.5,"r",1,"j"]"#),
            ("[steps.upload.xml.File['@id'], steps.upload.method, steps.other is defined]", r#"["f","GET",false]"#),
            ("[source.body, source.item, files.input.size, callback_url]", r#"[[2],5,9,"https://example.com/back"]"#),
            ("[parts[0].name, parts[0].item, parts[0].body]", r#"["page",6,[3]]"#),
            ("[job.state, links.result]", r#"["failed","/r"]"#),
            ("[item is none, cursor, outcome, interval]", r#"[true,"c","failed",2.0]"#),
            ("[submit.body.id, submit.url]", r#"[7,"https://example.com/answered"]"#),
            ("[poll.text, poll.url]", r#"["[1]","https://example.com/polled"]"#),
            ("['X-Region' in headers, 'no such' in headers, headers | length]", "[true,false,2]"),
        ],
    );
    let before_any_reply = Scope { poll_url: Some("u".into()), ..Scope::default() };
    check(&before_any_reply, &[("poll", r#"{"url":"u"}"#), ("submit.body.a or code or headers.a", "undefined")]);
}

#[test]
fn numbers() {
    check(
        &scope(),
        &[
            ("body.id - 1", "340282366920938463463374607431768211454"),
            ("body.id > body.id - 1 and body.id < 2 ** 128", "true"),
            ("-170141183460469231731687303715884105728", "-170141183460469231731687303715884105728"),
            ("9007199254740993 > 9007199254740992.0", "true"),
            ("'9007199254740993' > 9007199254740992", "true"),
            ("[-7 // 2, 7 % -2, 7.5 // 2, -7.5 % 2, 2 ** -1, 4 / 2]", "[-4,-1,3.0,0.5,0.5,2.0]"),
            ("[2 ** 5000, 60] | min", "60"),
            ("2 ** 5000", "error"),
            ("1 / 0", "error"),
            ("(-8) ** 0.5", "error"),
            ("[' 7.9 ' | int, 'nan' | int, body.missing | float, true | int]", "[7,0,0.0,1]"),
            ("[2.5 | round, 2.11 | round(1, 'ceil'), 1250 | round(-2), 7 | round]", "[3.0,2.2,1300,7]"),
            ("[3 is odd, 3 is even, 9 is divisibleby 3, 1.0 is integer]", "[true,false,true,false]"),
        ],
    );
}

#[test]
fn comparisons() {
    check(
        &scope(),
        &[
            ("['5' >= 100, 5 < ' 1e2 ', '5' < '100', 1 == 1.0, [1, 2] < [1, 3]]", "[false,true,false,true,true]"),
            ("[null <= 0, null <= null, body.x < 1, 'a' > 1, 'inf' > 1, '' < 1, true > 0, [] < 1] | select", "[]"),
            ("body.files[0] == {'ready': true, 'size': 10, 'name': 'a.csv'}", "true"),
            ("[body.tags == ['b', 'a'], body.files[0] == body.files[1], {} == []] | select", "[]"),
            ("['a' in body.x, 'a' in null, body.x in 'abc', body.x in body.tags] | select", "[]"),
            ("['error' in body, 'unn' in body.state, 'z' not in body.tags]", "[true,true,true]"),
        ],
    );
}

#[test]
fn text_and_lists() {
    check(&scope_with("[[ ], {\n}, [ 0], {}]"), &[("body | select", "[[0]]")]);
    check(
        &scope(),
        &[
            ("['héllo'[1], 'héllo'[1:3], 'héllo'[-2:], 'héllo'[::-2], 'é'[5:]]", r#"["é","él","lo","olh",""]"#),
            ("[range(6)[4:1:-2], range(3)[-9:9], range(3)[2:1], range(3)[:-9:-1]]", "[[4,2],[0,1,2],[],[2,1,0]]"),
            ("[range(3, 0, -1), range(0), range(3, 1)]", "[[3,2,1],[],[]]"),
            ("[body.state.x, body.tags.x, body.tags[9], body.tags[-9], code[0], body[0]] | select('defined')", "[]"),
            ("body.x | lower | trim | replace('a', 'b') | string | safe | b64encode", "undefined"),
            ("[body.x | length, body.error | map('upper'), body.x | join, null | string]", r#"[0,[],"","null"]"#),
            ("[' a  b c ' | split, 'a b c'.split(none, 1), '/a/'.strip('/')]", r#"[["a","b","c"],["a","b c"],"a"]"#),
            ("[body.get('x', 1), body.state.startswith(('a', 'R')), {'a': 2}.values()]", "[1,true,[2]]"),
            ("[{'a': [1]}, {}, {'a': [2, 3]}] | sum(attribute='a', start=[])", "[1,2,3]"),
            ("[{'a': {'b': [5]}}, {}] | map(attribute='a.b.0', default=0)", "[5,0]"),
            ("[{'a': body.x, 'b': 1, 'b': 2}, body.x]", r#"[{"b":2},null]"#),
            (r#"['' | capitalize, '' | title, "it's a_b" | title, "'é" | e]"#, r#"["","","It's A_b","&#39;é"]"#),
            ("['é é é é' | truncate(4), 'é é é é' | truncate(5, true, '…', 0)]", r#"["é é é é","é é …"]"#),
            ("'abcdef' | truncate(4, leeway=0)", r#""a...""#),
            ("'abcdef' | truncate(2, leeway=0)", "error"),
            ("[1, 'a'] | sort", "error"),
            ("[1, 'a'] | max", "error"),
            (r"body.note | capture('OK\\|(.+) ')", r#""a b/c""#),
            ("['ac' | capture('ab?c'), 'b' | capture('a|b'), 'b' | capture('(a)?b')]", r#"["ac","b",null]"#),
            ("text | capture('(?i)\"STATE\": \"([^\"]+)')", r#""Running""#),
            ("text | capture('absent')", "undefined"),
        ],
    );
}

#[test]
fn results_convert() {
    let scope = scope();
    let eval = |source| Expression::compile(source).unwrap().eval(&scope);
    let value = |source| eval(source).unwrap();
    assert_eq!(eval("1 if false else give_up('at ' ~ code)").unwrap_err(), EvalError::GaveUp("at 200".into()));
    assert_eq!(["body.price", "true", "'1'"].map(|source| value(source).as_number()), [Some(1.5), None, None]);
    let texts = ["body.state", "true", "body.tags", "null", "body.x"].map(|source| value(source).to_text());
    assert_eq!(
        texts.each_ref().map(Option::as_deref),
        [Some("Running"), Some("true"), Some(r#"["b","a","B"]"#), None, None]
    );
    let items = value("body.tags + [1]").items(2).unwrap();
    assert_eq!(items.iter().map(Json::text).collect::<Vec<_>>(), ["\"b\"", "\"a\""]);
    assert!(value("body").items(9).is_none() && value("body.state").items(9).is_none());
    assert!(value("body.error").is_absent() && !value("[]").is_true() && value("[0]").is_true());
}

#[test]
fn templates_tell_what_they_hold() {
    let plain = template("{ {% x %} {# y #} }}");
    assert_eq!((plain.literal(), plain.is_link()), (Some("{ {% x %} {# y #} }}"), false));
    assert!(!template("").is_link() && template("{{ item }}/x").is_link());

    let full = template("a/{{ vars.b ~ vars['a'] }}{{ {'k': {'}}': vars.b}} | length }}{{ submit.body }}");
    assert_eq!((full.literal(), full.literal_prefix()), (None, "a/"));
    assert_eq!(full.members(Name::Vars), ["a", "b"]);
    assert!(full.reads(Name::Submit) && !full.reads(Name::Body));

    let expression = Expression::compile("give_up('x') if body.code").unwrap();
    assert!(expression.reads(Name::GiveUp) && expression.reads(Name::Body) && !expression.reads(Name::Code));
    assert_eq!(expression.source(), "give_up('x') if body.code");
}

#[test]
fn an_expression_tells_whether_it_may_read_the_url_of_a_reply() {
    for (name, source, expected) in [
        (Name::Poll, "poll.body.url ~ submit.url", false),
        (Name::Poll, "poll.body ~ poll['url']", true),
        (Name::Poll, "poll['u' ~ 'rl']", true),
        (Name::Submit, "submit | tojson", true),
        (Name::Steps, "steps.upload.body.url ~ steps[vars.which].code", false),
        (Name::Steps, "steps.body", true),
        (Name::Steps, "steps[steps.upload.url].body", true),
        (Name::Parts, "parts[0].body", false),
        (Name::Parts, "parts | map(attribute='url')", true),
    ] {
        assert_eq!(Expression::compile(source).unwrap().may_read_url(name), expected, "{source}");
    }
}

#[test]
fn one_expression_keeps_its_type() {
    let scope = scope();
    let typed = |source| template(source).render_value(&scope).map(|value| Some(value?.to_json()?.text().to_owned()));
    assert_eq!(typed("{{ code }}"), Ok(Some("200".into())));
    assert_eq!(typed("{{ code }} "), Ok(Some("\"200 \"".into())));
    assert_eq!((typed("{{ body.x }}"), typed("{{ null }}")), (Ok(None), Ok(None)));
    assert!(typed("{{ body.x }}{{ code }}").is_err());
}

#[test]
fn a_value_cannot_leave_its_place_in_a_url() {
    let scope = scope();
    let url = |source| template(source).render_url(&scope).ok();
    assert_eq!(url("a/{{ '?#%2e\\\\é~' | safe }}").unwrap(), "a/%3F%23%252e%5C%C3%A9~");
    assert_eq!(url("{{ 'a?b' }}={{ '..' }}").unwrap(), "a?b=..");
    for bad in
        ["a/{{ '' }}", "a/{{ '.' }}", "a/{{ '/b' | safe }}", "{{ '' }}", "{{ 'a' }}/{{ '..' }}", "a?b={{ null }}"]
    {
        assert_eq!(url(bad), None, "{bad}");
    }
}

#[test]
fn syntax_errors_give_the_place_and_the_mend() {
    for (source, place, mend) in [
        ("bodie.status", "unknown name `bodie` at position 1", "did you mean `body`?"),
        ("'é' ~ attempts", "position 7", "did you mean `attempt`?"),
        ("text | lowr", "unknown filter `lowr` at position 8", "`lower`"),
        ("text is defind", "unknown test `defind`", "`defined`"),
        ("body | map('uper')", "unknown filter `uper`", "`upper`"),
        ("body.a ==", "position 10", "complete the expression"),
        ("body.a = 1", "position 8", "`==`"),
        ("code && text", "position 6", "`and`"),
        ("{{ body.a }}", "position 1", "without `{{`"),
        ("code }} 1", "position 6", "remove it"),
        ("min(1, 2)", "`min` is a filter", "`[a, b] | min`"),
        ("text | replace('a')", "wrong arguments", "replace(old, new, count)"),
        ("text | capture('(')", "unclosed group", "correct it"),
        (r"text | capture('(\\w{99}){99}')", "too large", "repeat less"),
        (r"text | capture('(?i)[^a][^b][^c][^d][^e][^f][\\W]')", "ignores case", "`| lower`"),
        ("", "position 1", "complete the expression"),
    ] {
        let error = Expression::compile(source).unwrap_err().to_string();
        assert!(error.contains(place) && error.contains(mend), "{source}: {error}");
    }
    assert!(Template::compile("ab {{ cod }}").unwrap_err().to_string().contains("position 7"));
}

#[test]
fn errors_keep_secrets() {
    for source in ["SECRET {{", "SECRET {{ 1 'SECRET' }}", "{{ 'SECRET\\u' }}", "{{ text | capture('SECRET(') }}"] {
        assert!(!Template::compile(source).unwrap_err().to_string().contains("SECRET"), "{source}");
    }
    for source in ["vars.token + 1", "vars.token | abs", "text | capture(vars.token ~ '(')", "vars[vars.token]"] {
        let error = template(&format!("SECRET {{{{ {source} }}}}")).render(&scope()).unwrap_err().to_string();
        assert!(error.contains(source) && !error.contains("SECRET"), "{error}");
    }
}

#[test]
fn costly_expressions_run_out_of_budget() {
    let scope = scope();
    for source in [
        "('x' * 1000000000) | upper == text",
        "range(100000000) | map('string') | join",
        "[1] * 2 ** 100",
        "[[[0] * 999] * 999] * 999",
        "range(9999) | join('x' * 99999)",
        "('&' * 9999999) | e",
        "('a ' * 4999999) | title",
        "('x' * 99999) | replace('', 'y' * 99999)",
        "(['x' * 9999999] * 999) | map('upper')",
        "(['x' * 9999999] * 999) | select('in', 'x' * 9999999)",
    ] {
        let error = Expression::compile(source).unwrap().eval(&scope).unwrap_err().to_string();
        assert!(error.contains("limit on time and memory"), "{source}: {error}");
    }
}

#[test]
fn the_expressions_of_one_decision_share_a_budget() {
    let expression = Expression::compile("('x' * 30000000) is string").unwrap();
    let results = || (0..20).map(|_| expression.eval(&Scope::default()).map(drop)).collect::<Vec<_>>();
    assert!(results().iter().all(Result::is_ok));
    let shared = with_one_budget(results);
    assert!(shared[7].is_ok() && shared[19].clone().unwrap_err().to_string().contains("together"));
}

#[test]
fn a_jobs_patterns_share_a_budget_that_never_refuses_an_accepted_job() {
    let compile_all = |source: &str| (0..100).try_for_each(|_| Expression::compile(source).map(drop));
    let (small, large) = (r"text | capture('id=(\w+)')", r"text | capture('\w{15}')");
    assert_eq!(with_one_budget(|| compile_all(small)), Ok(()));
    assert!(with_one_budget(|| compile_all(large)).unwrap_err().to_string().contains("together"));
    assert_eq!(with_one_budget(|| as_accepted(|| compile_all(large))), Ok(()));
}

#[test]
fn work_that_is_not_quick_gives_no_result() {
    let scope = scope();
    let quickly = |source| if_quick(0, || Expression::compile(source).ok()?.eval(&scope).ok()?.to_text());
    assert_eq!(quickly("body.files | sum(attribute='size')"), Some(Some("42".into())));
    assert_eq!(quickly("1 / 0"), Some(None));
    assert_eq!(quickly("range(100000) | sum"), None);
    assert_eq!(quickly("text | capture('a pattern that nothing has compiled')"), None);
    assert_eq!(shown("range(100000) | length", &scope), "100000");
}

#[test]
fn each_file_imports_only_from_those_before_it() {
    let overview = include_str!("mod.rs").split("before it:").nth(1).unwrap().split('.').next().unwrap();
    let layers: Vec<_> = overview.split('`').skip(1).step_by(2).collect();
    assert_eq!(layers.len(), include_str!("mod.rs").matches("\nmod ").count() - 1);
    for (place, layer) in layers.iter().enumerate() {
        let source = std::fs::read_to_string(format!("src/expression/{layer}.rs")).unwrap();
        for import in source.lines().filter_map(|line| line.strip_prefix("use super::")) {
            let files = import.split("::").next().unwrap().trim_matches(['{', '}', ';']);
            for file in files.split(", ").filter_map(|file| file.split(' ').next()) {
                assert!(layers[..place].contains(&file), "{layer} imports {file}");
            }
        }
    }
}

#[test]
fn a_large_reply_can_be_read_many_times() {
    let scope = scope_with(format!(r#"{{"id": "a-1", "pad": "{}", "state": "<s>ok</s>"}}"#, "x".repeat(4 << 20)));
    check(
        &scope,
        &[
            (&("body.x or ".repeat(100) + "body.id"), r#""a-1""#),
            (r"text | capture('<s>(\\w+)<')", r#""ok""#),
            (r"text | capture('([a-z]-\\d)')", r#""a-1""#),
            (r"text | capture('[<>]s>(\\w+)<')", "error"),
        ],
    );
}

#[test]
fn the_deepest_expressions_fit_a_small_stack() {
    let links = [
        ("(", ")"),
        ("[", "]"),
        ("{1:", "}"),
        ("-", ""),
        ("--------(", ")"),
        ("not ", ""),
        ("0 if 0 else ", ""),
        ("", "+1"),
        ("", ".a"),
        ("", "[:]"),
        ("", "()"),
        ("", "|d"),
        ("", "|select"),
        ("", "|batch(1)"),
        ("1|d(", ")"),
    ];
    let run = move || {
        let scope = scope_with("[".repeat(128) + &"]".repeat(128));
        for (before, after) in links {
            let nest = |depth: usize| format!("{}body{}", before.repeat(depth), after.repeat(depth));
            for depth in [8, 22, 32, 160, 198, 2044 / (before.len() + after.len())] {
                if let Ok(expression) = Expression::compile(&nest(depth)) {
                    drop(expression.eval(&scope));
                }
            }
            assert!(Expression::compile(&nest(2048)).is_err());
        }
        assert_eq!(shown(&format!("0{}", "+1".repeat(199)), &scope), "199");
        assert_eq!(shown("body == body and body <= body", &scope), "true");
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(run).unwrap().join().unwrap();
}

/// Well-formed expressions over awkward values, using every filter, test and operator.
fn expressions() -> impl Strategy<Value = String> {
    let words = |words: &'static str| prop::sample::select(words.split(' ').collect::<Vec<_>>());
    let leaves = "body body.tags body.files body.id body.x headers poll text null true 0 1 -1 2.5 1e308 '' 'é' 'a.0' [] {} \
                  9223372036854775807 (-170141183460469231731687303715884105728)";
    let operators = "+ - * / // % ** ~ == < >= in and or if";
    words(leaves).prop_map(String::from).prop_recursive(3, 12, 3, move |inner| {
        let call = |table: &'static [builtins::Builtin], form: &'static str| {
            (0..table.len(), inner.clone(), prop::collection::vec(inner.clone(), 0..4)).prop_map(
                move |(at, value, mut args)| {
                    let builtin = &table[at];
                    args.resize(args.len().clamp(builtin.required, builtin.parameters.len()), "1".into());
                    format!("(({value}){form}{}({}))", builtin.names[0], args.join(", "))
                },
            )
        };
        prop_oneof![
            3 => call(FILTERS, " | "),
            1 => call(TESTS, " is "),
            1 => call(METHODS, "."),
            2 => (inner.clone(), words(operators), inner.clone()).prop_map(|(a, sign, b)| format!("({a} {sign} {b})")),
            1 => (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("[{a}, {{{b}: ({a})[{b}]}}]")),
            1 => [inner.clone(), inner.clone(), inner.clone()].prop_map(|[a, b, c]| format!("({a})[{b}:{c}:{b}]")),
            1 => [inner.clone(), inner].prop_map(|[a, b]| format!("range({a}, {b}, {a})")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_evaluates_can_be_printed(source in expressions()) {
        if let Ok(Ok(value)) = Expression::compile(&source).map(|expression| expression.eval(&scope())) {
            prop_assert_eq!(value.to_text().is_none(), value.is_absent());
            prop_assert!(value.is_absent() || value.to_json().is_some());
        }
    }

    #[test]
    fn arbitrary_source_is_compiled_or_refused_at_a_place_in_it(
        source in r#"(?s)(\{\{|\}\}|[-{}()\[\]'"\\|.,:%# 01ex_]|code|if|not|.){0,12}"#,
    ) {
        let wrapped = format!("{{{{{source}}}}}");
        let errors = [
            Expression::compile(&source).map(|expression| drop(expression.eval(&scope()))),
            Template::compile(&source).map(|template| drop(template.render(&scope()))),
            Template::compile(&wrapped).map(|template| drop(template.render_url(&scope()))),
        ];
        for error in errors.into_iter().filter_map(Result::err) {
            prop_assert!(error.position <= wrapped.chars().count());
        }
    }

    #[test]
    fn a_value_in_a_url_decodes_to_itself(value in "(?s).{0,12}") {
        let scope = Scope { remote_id: Some(Json::string(&value)), ..Scope::default() };
        let url: url::Url = template("https://example.com/?v={{ remote_id }}").render_url(&scope).unwrap().parse().unwrap();
        prop_assert_eq!(url.query_pairs().into_owned().collect::<Vec<_>>(), [("v".to_owned(), value)]);
    }
}
