"""Plain keys and values: nested or dotted, merged, and made a typed config with errors that name the key."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import Field, field, fields, is_dataclass
from datetime import date, datetime
from enum import Flag, auto
from functools import cache, reduce
from typing import Any, TypeVar, cast, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from catchfm.base.nesting import require_shallow
from catchfm.errors import UserError, unknown

T = TypeVar("T")
_DATE_SPELLINGS = "%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"


class Role(Flag):
    """What a config key means to code that treats keys alike. A key with no role simply changes the result."""

    PATH = auto()  # recorded as an absolute path
    HOW_ONLY = auto()  # changes how a run is carried out, and not its result
    BY_CONTENT = auto()  # a file that counts by what it holds, wherever it lies
    AFTER_CONVERSION = auto()  # in `data`, but of no effect on the events
    SIMULATOR = auto()  # read only where the source is simulated
    DESIGN_ONLY = auto()  # a case-control design's own: its population, and so scoring, has the default
    KEPT_IN_TESTS = auto()  # stays as the model was trained when it is tested under another design


def setting(default: Any, role: Role | None = None, *, recipe: str | None = None) -> Any:
    """A config dataclass's field with its roles. A key with a kind of `recipe` holds a shipped name or a path."""
    metadata = {"role": role or Role(0), "recipe": recipe}
    if isinstance(default, list | dict):
        return field(default_factory=lambda: deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


def keys_with(schema: type, role: Role) -> list[str]:
    """The dotted keys that have any of these roles."""
    return [key for key, (item, _) in key_fields(schema).items() if item.metadata.get("role", Role(0)) & role]


def merge(*layers: dict[str, Any]) -> dict[str, Any]:
    """Later layers win, key by key."""
    merged: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        both = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones."""
    dotted: dict[str, Any] = {}
    for key, value in values.items():
        dotted |= flat(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return dotted


def nested(key: str, value: Any) -> dict[str, Any]:
    """A dotted key as nested ones."""
    require_shallow(key.count(".") + 1, "A key")
    return reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)


def within(key: str, names: Iterable[str]) -> bool:
    """Whether a dotted key is one of these keys, or lies in one of these sections."""
    return any(f"{key}.".startswith(f"{name}.") for name in names)


@cache
def key_fields(schema: type, section: str = "") -> dict[str, tuple[Field, Any]]:
    """The field and the type of each dotted key of a dataclass, sections included."""
    hints = get_type_hints(schema)
    found = {}
    for item in fields(schema):
        key = _dotted(section, item.name)
        hint = hints[item.name]
        found[key] = item, hint
        if isinstance(hint, type) and is_dataclass(hint):
            found |= key_fields(hint, key)
    return found


def key_types(schema: type, section: str = "") -> dict[str, Any]:
    return {key: hint for key, (_, hint) in key_fields(schema, section).items()}


def typed(schema: type[T], values: dict[str, Any], section: str = "") -> T:
    """An instance of the dataclass. Text is taken as it is, and never as an OmegaConf interpolation."""
    _refuse_unknown(values, key_types(cast(Any, schema), section), section)
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), _literal(values)))  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        key = _dotted(section, error.full_key or "")
        raise UserError(f"{key.strip('.') or 'A key'} has a wrong value: {str(error).splitlines()[0]}.") from None


def typed_date(text: str, key: str) -> date:
    """A date as people type it, unless it could be read in two ways."""
    divided = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text.strip())
    spaced = re.sub(r"[-/., ]+", " ", divided)
    days = set()
    for spelling in _DATE_SPELLINGS:
        with suppress(ValueError):
            days.add(datetime.strptime(spaced, spelling).date())
    if len(days) != 1:
        doubt = ", which could be either of two" if days else ""
        raise UserError(f"{key} must be a date such as 2013-12-31, not '{text}'{doubt}.")
    return days.pop()


def _refuse_unknown(values: dict[str, Any], types: dict[str, Any], section: str) -> None:
    for name, value in values.items():
        if (key := _dotted(section, name)) not in types:
            same_name = [other for other in types if other.endswith(f".{name}")]
            raise unknown("key", key, same_name if len(same_name) == 1 else types)
        if is_dataclass(types[key]):
            if not isinstance(value, dict):
                raise UserError(f"{key} is a section: set the keys inside it, as {key}.KEY=VALUE.")
            _refuse_unknown(value, types, key)


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def _dotted(section: str, name: str) -> str:
    return f"{section}.{name}" if section else name
