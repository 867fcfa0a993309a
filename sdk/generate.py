#!/usr/bin/env python3
"""Writes the packages' files that follow from others, and names each route or parameter that a client lacks.

The data types of both packages follow from openapi/openapi.json, and Python's blocking client from its async one.
With --check it writes nothing, and fails if a file is behind.
"""

import json
import keyword
import re
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Schema = dict[str, Any]

ROOT = Path(__file__).resolve().parents[1]
PYTHON, TYPESCRIPT = ROOT / "sdk/python/polld", ROOT / "sdk/typescript/src"
NOTICE = "Written by sdk/generate.py from {}. Change that, and run it again."

# The packages build classes of their own on the first three, and have other uses for the last two names.
NAMES = {"Job": "JobFields", "Part": "PartFields", "Event": "EventFields", "JobError": "Failure", "Warning": "Advice"}
# The clients take these apart, so callers never see them.
ENVELOPES = {"BatchItem", "BatchRequest", "BatchResult", "EventData", "WebhookEvent"}
# What those classes give in a form of their own.
OWN_FIELDS = {("Job", "parts"), ("Event", "data")}


@dataclass(frozen=True)
class Language:
    scalars: dict[str, str]
    list_of: str
    map_of: str
    one_of: str
    any: str
    time: str
    wider: dict[tuple[str, str], str]
    """Fields that take more than the API does."""

    def type_of(self, schema: Schema) -> str:
        if "$ref" in schema:
            name: str = schema["$ref"].rsplit("/", 1)[1]
            return NAMES.get(name, name)
        if "enum" in schema:
            return self.one_of.format((", " if "[" in self.one_of else " | ").join(map(json.dumps, schema["enum"])))
        kinds = schema.get("type")
        if choices := schema.get("oneOf") or (isinstance(kinds, list) and [schema | {"type": kind} for kind in kinds]):
            return " | ".join(dict.fromkeys(self.type_of(choice) for choice in choices))
        if kinds == "array":
            return self.list_of.format(self.type_of(schema["items"]))
        if kinds == "object":
            values = schema.get("additionalProperties")
            return self.map_of.format(self.type_of(values) if isinstance(values, dict) else self.any)
        if schema.get("format") == "date-time":
            return self.time
        return self.scalars[str(kinds)] if kinds else self.any


PY = Language(
    {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"},
    list_of="list[{}]",
    map_of="dict[str, {}]",
    one_of="Literal[{}]",
    any="Any",
    time="datetime",
    wider={
        ("JobRequest", "strategy"): "StrategySpec | PollingStrategy",
        ("Filters", "state"): "str | list[str]",
        ("Filters", "label"): "str | list[str] | dict[str, str]",
    },
)
TS = Language(
    {"string": "string", "integer": "number", "number": "number", "boolean": "boolean", "null": "null"},
    list_of="Array<{}>",
    map_of="Record<string, {}>",
    one_of="{}",
    any="unknown",
    time="string",
    wider={
        ("JobRequest", "strategy"): "StrategySpec | PollingStrategy",
        ("Filters", "state"): "string | string[]",
        ("Filters", "label"): "string | string[] | Record<string, string>",
    },
)


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    is_required: bool
    description: str


class Document:
    def __init__(self, source: Schema) -> None:
        self.operations = {
            f"{method.upper()} {path}": operation
            for path, methods in source["paths"].items()
            for method, operation in methods.items()
            if path.startswith("/v1/")
        }
        schemas: dict[str, Schema] = source["components"]["schemas"]
        # One class stands for an event of the feed and for a webhook, which has its id in a header and no cursor.
        event, webhook = schemas["Event"], schemas["WebhookEvent"]
        event["properties"] = webhook["properties"] | event["properties"]
        event["required"].remove("cursor")
        filters = self.operations["GET /v1/jobs/summary"]["parameters"]
        properties = {one["name"]: one["schema"] | {"description": one.get("description", "")} for one in filters}
        schemas["Filters"] = {"description": "Selects jobs.", "properties": properties}

        sent = {"Filters"} | set(references([operation.get("requestBody") for operation in self.operations.values()]))
        while more := set(references([schemas[name] for name in sent])) - sent:
            sent |= more
        kept = {name: one for name, one in schemas.items() if name not in ENVELOPES and not is_page(one)}
        self.requests = {name: schema for name, schema in kept.items() if name in sent}
        self.replies = {name: schema for name, schema in kept.items() if name not in sent}

    def fields(self, owner: str, language: Language) -> Iterator[Field]:
        schema = (self.requests | self.replies)[owner]
        for name, member in schema["properties"].items():
            if (owner, name) not in OWN_FIELDS:
                kind = language.wider.get((owner, name)) or language.type_of(member)
                yield Field(name, kind, name in schema.get("required", ()), member.get("description", ""))

    def borrowed(self) -> str:
        """The names from the requests' file that the replies' file uses."""
        return ", ".join(sorted(set(references(self.replies)) & set(self.requests)))


def references(value: object) -> list[str]:
    return re.findall(r'"#/components/schemas/(\w+)"', json.dumps(value))


def is_page(schema: Schema) -> bool:
    return "items" in schema.get("required", ()) and set(schema["properties"]) <= {"items", "next_cursor"}


def comment(text: str, indent: str, opening: str, closing: str) -> list[str]:
    text = " ".join(text.split()).replace("*/", "*\\/") if opening == "/** " else " ".join(text.split())
    if opening == '"""':
        text = text.replace("\\", "\\\\").rstrip('"')
    wrapped = textwrap.wrap(opening + text + closing, 120, initial_indent=indent, subsequent_indent=indent)
    return wrapped if text else []


def python_types(document: Document, schemas: dict[str, Schema], imports: str) -> str:
    def docstring(text: str) -> list[str]:
        return comment(text, "    ", '"""', '"""')

    blocks = [f'"""{NOTICE.format("openapi/openapi.json")}"""\n\nfrom __future__ import annotations\n\n{imports}']
    for owner, schema in sorted(schemas.items(), key=lambda item: "properties" in item[1]):
        name = NAMES.get(owner, owner)
        if "properties" not in schema:
            blocks.append(f"{name} = {PY.type_of(schema)}")
            continue
        fields, is_request = list(document.fields(owner, PY)), owner in document.requests
        if any(keyword.iskeyword(field.name) for field in fields):
            members = "".join(f'    "{field.name}": "{request_type(field)}",\n' for field in fields)
            blocks.append(f'{name} = TypedDict("{name}", {{\n{members}}}, total=False)')
            continue
        lines = [f"class {name}(TypedDict, total=False):" if is_request else f"@dataclass(kw_only=True)\nclass {name}:"]
        lines += docstring(schema.get("description", ""))
        for field in fields:
            lines.append(f"    {field.name}: {request_type(field) if is_request else reply_type(field)}")
            lines += docstring(field.description)
        blocks.append("\n".join(lines))
    return "\n\n\n".join(blocks) + "\n"


def request_type(field: Field) -> str:
    return f"Required[{field.type}]" if field.is_required else field.type


def reply_type(field: Field) -> str:
    """The API leaves out what has no value. A list or a map is then empty, and anything else is None."""
    if field.is_required:
        return field.type
    if empty := re.match(r"(list|dict)\[", field.type):
        return f"{field.type} = dataclasses.field(default_factory={empty[1]})"
    return f"{field.type} = None" if field.type.endswith(("Any", "None")) else f"{field.type} | None = None"


def typescript_types(document: Document, schemas: dict[str, Schema], imports: str) -> str:
    blocks = [f"// {NOTICE.format('openapi/openapi.json')}\n\n{imports}"]
    for owner, schema in schemas.items():
        name, lines = NAMES.get(owner, owner), comment(schema.get("description", ""), "", "/** ", " */")
        if "properties" in schema:
            lines.append(f"export interface {name} {{")
            for field in document.fields(owner, TS):
                lines += comment(field.description, "  ", "/** ", " */")
                lines.append(f"  {field.name}{'' if field.is_required else '?'}: {field.type};")
            lines.append("}")
        else:
            lines.append(f"export type {name} = {TS.type_of(schema)};")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks) + "\n"


def blocking(path: Path) -> str:
    text = re.sub(r"Awaitable\[(\w+)\]", r"\1", path.read_text().replace("Awaitable, ", ""))
    text = re.sub(r"\b(async |await |async_|Async(?=[A-Z]))", "", text)
    text = re.sub(r"(?:\b|(?<=__))a(close|read|iter_bytes|enter|exit)(?=\(|__)", r"\1", text)
    return f"# {NOTICE.format(f'_async/{path.name}')}\n{text}"


def files(document: Document) -> dict[Path, str]:
    requests, replies, borrowed = document.requests, document.replies, document.borrowed()
    request_imports = "from datetime import datetime\nfrom typing import Any, Literal\n\n"
    request_imports += "from typing_extensions import Required, TypedDict\n\nfrom ._strategy import PollingStrategy"
    reply_imports = "import dataclasses\nfrom dataclasses import dataclass\nfrom datetime import datetime\n"
    reply_imports += f"from typing import Any, Literal\n\nfrom .requests import {borrowed}"
    return {
        PYTHON / "requests.py": python_types(document, requests, request_imports),
        PYTHON / "replies.py": python_types(document, replies, reply_imports),
        TYPESCRIPT / "requests.ts": typescript_types(
            document, requests, 'import type { PollingStrategy } from "./strategy.js";'
        ),
        TYPESCRIPT / "replies.ts": typescript_types(
            document, replies, f'import type {{ {borrowed} }} from "./requests.js";'
        ),
        **{PYTHON / "_sync" / path.name: blocking(path) for path in sorted(PYTHON.glob("_async/*.py"))},
    }


def gaps(document: Document) -> Iterator[str]:
    """A client names each route in full, as "GET /v1/jobs/{id}", and each of its parameters in the same file."""
    common = {*document.requests["Filters"]["properties"], "wait", "limit", "cursor"}
    for pattern, where in (("_async/*.py", PYTHON / "_async/client.py"), ("*.ts", TYPESCRIPT / "client.ts")):
        folder = PYTHON if where.suffix == ".py" else TYPESCRIPT
        sources = [path.read_text() for path in folder.glob(pattern)]
        for route, operation in document.operations.items():
            callers = "".join(source for source in sources if f'"{route}"' in source)
            if not callers:
                yield f'{where.relative_to(ROOT)}: add a method that calls "{route}", and list it in docs/packages.md'
                continue
            for name in {one["name"] for one in operation.get("parameters", ()) if one["in"] == "query"} - common:
                if not re.search(rf"\b{name}\b", callers):
                    yield f'{where.relative_to(ROOT)}: let the method that calls "{route}" send `{name}`'


def main() -> int:
    document = Document(json.loads((ROOT / "openapi/openapi.json").read_text()))
    faults = list(gaps(document))
    for path, text in files(document).items():
        if path.exists() and path.read_text() == text:
            continue
        if "--check" in sys.argv:
            faults.append(f"{path.relative_to(ROOT)} is behind: run sdk/generate.py, and commit what it writes")
        else:
            path.write_text(text)
    sys.stderr.writelines(f"{fault}\n" for fault in faults)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
