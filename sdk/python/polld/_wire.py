"""Between Python's values and the API's URLs and JSON."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints
from urllib.parse import quote

import httpx

from ._errors import ApiError
from ._strategy import PollingStrategy

T = TypeVar("T")
Convert = Callable[[Any], Any]


def path_of(template: str, names: tuple[object, ...]) -> str:
    if any(name in ("", ".", "..", None) for name in names):
        raise ValueError(f"{template} needs an id or a name, and got {names!r}")
    return re.sub(r"\{\w+\}", "{}", template).format(*(quote(str(name), safe="") for name in names))


def query_of(parameters: Mapping[str, object]) -> httpx.QueryParams:
    """An empty list or map is sent as an empty value, which polld refuses: leaving it out would select more."""
    query = httpx.QueryParams()
    for name, value in parameters.items():
        if isinstance(value, Mapping):
            value = [key.replace(":", "\\:") + f":{text}" for key, text in value.items()]
        if isinstance(value, list | tuple | set | frozenset):
            value = value if name == "label" and value else [",".join(value)]
        else:
            value = [] if value is None else [value]
        for one in value:
            query = query.add(name, one.astimezone().isoformat() if isinstance(one, datetime) else one)
    return query


def encode(value: object) -> bytes:
    return _ENCODER.encode(value).encode()


def _plain(value: object) -> object:
    if isinstance(value, PollingStrategy):
        return vars(value)
    if isinstance(value, Mapping):
        return dict(value)
    if callable(value):
        raise TypeError(
            "a job runs in polld, and cannot hold a Python callable. For a pace of your own, give an expression as "
            'the strategy\'s `function`, such as strategy={"function": "[2 ** attempt, 20] | min"}'
        )
    raise TypeError(f"a job is JSON, and cannot hold a {type(value).__name__}")


_ENCODER = json.JSONEncoder(default=_plain, separators=(",", ":"), allow_nan=False)


def load(kind: type[T], fields: Mapping[str, Any]) -> T:
    """It goes around `__init__`, which is slow, and would refuse a field that a later server has added."""
    loaded = object.__new__(kind)
    values = vars(loaded)
    values.update(fields)
    for name, convert, make_empty in _special_fields(kind):  # type: ignore[arg-type]
        if (value := values.get(name)) is None:
            values[name] = make_empty and make_empty()
        elif convert:
            values[name] = convert(value)
    return loaded


@cache
def _special_fields(kind: Any) -> list[tuple[str, Convert | None, Callable[[], Any] | None]]:
    """Those that are not plain JSON, or are an empty list or map when they are left out."""
    hints, special = get_type_hints(kind), []
    for field in dataclasses.fields(kind):
        convert = _converter(hints[field.name])
        make_empty = None if field.default_factory is dataclasses.MISSING else field.default_factory
        if convert or make_empty:
            special.append((field.name, convert, make_empty))
    return special


def _converter(hint: Any) -> Convert | None:
    if hint is datetime:
        return lambda text: datetime.fromisoformat(text.replace("Z", "+00:00"))
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return lambda fields: load(hint, fields)
    if get_origin(hint) in (Union, UnionType):
        return _converter(get_args(hint)[0])
    if get_origin(hint) is list and (convert := _converter(get_args(hint)[0])):
        return lambda items: [convert(item) for item in items]
    return None


def refusal(problem: Mapping[str, Any]) -> ApiError:
    return ApiError(problem["status"], problem["code"], problem["detail"], problem.get("field"))


def refusal_in(response: httpx.Response) -> ApiError:
    try:
        return refusal(response.json())
    except (ValueError, KeyError, TypeError):
        detail = f"the answer is not polld's: {response.reason_phrase}; check the URL, and any proxy before it"
        return ApiError(response.status_code, "not_polld", detail)
