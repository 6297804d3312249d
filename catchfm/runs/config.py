"""The config under which a saved run is used again."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from catchfm.base import recipes, urls
from catchfm.base.schema import Role, flat, keys_with, merge, nested, typed, typed_date, within
from catchfm.config import Config, Overrides, overridden, parse_overrides
from catchfm.errors import UserError
from catchfm.runs.folder import RunFolder
from catchfm.runs.model_source import read_source
from catchfm.sources.config import PREPARED, DataConfig
from catchfm.sources.prepared import is_export, open_export

AsOf = date | Literal["last"]


def config_of_run(
    run: Path,
    overrides: Overrides,
    command: str,
    allowed: Sequence[str],
    *,
    changes: dict[str, Any] | None = None,
    same_records: bool = False,
) -> Config:
    """The run's keys, under the command's own `changes` and then the user's, which must lie within those `allowed`.

    With `same_records`, it gives the run's own rows again, and another data.path only says where the files now lie.
    """
    given = parse_overrides(overrides)
    require_only(given, command, *allowed)
    folder = RunFolder(run)
    own = folder.settings() if folder.config_file.exists() else {}
    own.get("data", {}).pop("scheduler", None)  # only the user names a host
    if same_records:
        return folder.under_its_rules(typed(Config, merge(own, given)))
    data = own.get("data") or read_source(folder.final_model)
    own |= {"data": _inherited_data(data, flat(given), folder), "trainer": {}, "out": str(run)}
    own = merge(own, {"vocabulary": {"code_map": None}}, changes or {})
    kept_keys = keys_with(Config, Role.KEPT_IN_TESTS)
    kept = [nested(key, value) for key, value in flat(own).items() if key in kept_keys]
    return typed(Config, merge(overridden(own, given), *kept, given))


def scoring_config(run: Path, overrides: Overrides, as_of: AsOf | None = None) -> Config:
    """The run's data.end vouches for its records up to that day, and does not stop them being scored later."""
    config = config_of_run(run, overrides, "score", ("data", "trainer", "vocabulary.code_map"))
    is_within_end = isinstance(as_of, date) and as_of.isoformat() <= (config.data.end or "")
    if not is_within_end and "data.end" not in flat(parse_overrides(overrides)):
        config.data.end = None
    return config


def parse_as_of(text: str) -> AsOf:
    return "last" if text.lower() == "last" else typed_date(text, "--as-of")


def require_only(given: dict[str, Any], command: str, *allowed: str) -> None:
    for key in flat(given):
        if not within(key, allowed):
            names = ", ".join(name if "." in name else f"{name}.*" for name in allowed)
            raise UserError(f"{command} uses the model as it was trained, so it takes only {names}, and not {key}.")


def _inherited_data(own: dict[str, Any], named: dict[str, Any], folder: RunFolder) -> dict[str, Any]:
    """The run's `data` keys that still hold: all for its own files, the format for another path, else the cache."""
    cache = {key: own[key] for key in own.keys() & {"cache"}}
    if "data.path" in named and named.get("data.source", own.get("source")) == PREPARED:
        if "data.source" in named or urls.scheme(named["data.path"]) or is_export(named["data.path"]):
            place = cache | {key: named[f"data.{key}"] for key in ("path", "cache") if f"data.{key}" in named}
            return cache | {"source": PREPARED} | open_export(DataConfig(PREPARED, **place)).settings["data"]
        return cache | read_source(folder.final_model)
    if "data.source" in named:
        return cache
    if not own or ("path" not in own and "data.path" not in named):
        raise UserError("Name the records, with data.path, and data.source if their format is not that of training.")
    if own["source"] not in recipes.shipped("source") and not Path(own["source"]).exists():
        own = own | {"source": read_source(folder.final_model).get("source", own["source"])}
    if "data.path" not in named:
        return own
    if own.get("people") and urls.scheme(own["people"]) != "table" and "data.people" not in named:
        # Last month's members beside this month's claims would list the dead.
        people = Path(own["people"])
        if urls.scheme(own["people"]) or urls.scheme(named["data.path"]) or not people.is_relative_to(own["path"]):
            raise UserError("The model was trained with data.people: give that too, for these records.")
        own = own | {"people": str(Path(named["data.path"]) / people.relative_to(own["path"]))}
    return own | {"end": None, "accept": []}
