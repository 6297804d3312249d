"""How a model's records were read, kept in its folder so that it can be handed on alone."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from catchfm.base import recipes, storage
from catchfm.base.schema import Role, keys_with
from catchfm.errors import UserError
from catchfm.sources.config import PREPARED, DataConfig
from catchfm.sources.prepared import SOURCE, files_below, open_export

_KEYS_FILE = "source.json"
_RECIPE_FOLDER = "recipe"


def write_source(model: Path, data: DataConfig) -> None:
    """The `data` keys that describe a format, and a copy of a recipe of the user's."""
    if data.source == PREPARED:
        original = open_export(data).folder / SOURCE
        for file in files_below(original, {"."}):
            with storage.atomic(model / file.relative_to(original)) as partial:
                shutil.copyfile(file, partial)
        return
    left_out = keys_with(DataConfig, Role.PATH | Role.HOW_ONLY | Role.AFTER_CONVERSION | Role.SIMULATOR)
    keys = {key: value for key, value in asdict(data).items() if key not in left_out}
    if data.source not in recipes.shipped("source"):
        recipe = recipes.locate("source", data.source)
        keys["source"] = f"{recipe.stem}.yaml"
        with storage.atomic(model / _RECIPE_FOLDER / keys["source"]) as partial:
            shutil.copyfile(recipe, partial)
    storage.write_json(model / _KEYS_FILE, keys)


def read_source(model: Path) -> dict[str, Any]:
    """Those keys, of which a model of format 1 has none. A stranger's model must name no other path, and no host."""
    file = model / _KEYS_FILE
    if not file.exists():
        return {}
    paths = keys_with(DataConfig, Role.PATH | Role.HOW_ONLY)
    try:
        keys = {key: value for key, value in json.loads(file.read_bytes()).items() if key not in paths}
        if keys["source"] not in recipes.shipped("source"):
            keys["source"] = str(model / _RECIPE_FOLDER / Path(keys["source"]).name)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(f"{file} is damaged. Copy the model again, or name data.source.") from None
    return keys
