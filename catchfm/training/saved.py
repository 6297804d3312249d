"""A model folder: all that scoring needs, as JSON, Parquet and the plugin's own files. Nothing in it is executed."""

import json
import shutil
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from catchfm import __version__
from catchfm.base import digests, storage
from catchfm.base.ranks import FIRST_RANK
from catchfm.base.schema import typed
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError
from catchfm.training.gradient import GradientPlugin
from catchfm.training.plugin import Plugin
from catchfm.training.registry import plugin_class

FORMAT = 2
MEMBERS = "members"
_CARD = "model.json"
_VOCABULARY = "vocabulary.parquet"


def save_model(model: Plugin, name: str, training: dict[str, Any], folder: Path) -> None:
    """Every rank must call this, and the first one writes. `training` says how the phase went."""
    if not model.stores_training_data:
        model.save(folder)
    if FIRST_RANK:
        model.vocabulary.save(folder / _VOCABULARY)
        card = {
            "format": FORMAT,
            "catchfm": __version__,
            "plugin": name,
            "config": asdict(model.config),
            "features": model.features,
            "training": training,
            "checksums": _checksums(folder),
        }
        storage.write_json(folder / _CARD, card)


@dataclass(frozen=True)
class SavedModel:
    path: Path

    def verify(self) -> None:
        """Refuse a folder that holds no model, or one whose files do not match their checksums."""
        _ = self.card

    @cached_property
    def card(self) -> dict[str, Any]:
        """model.json, once the files are known to be whole."""
        try:
            card = json.loads((self.path / _CARD).read_bytes())
            if card["format"] > FORMAT:
                raise UserError(f"{self.path} has model format {card['format']}. Upgrade catchfm to open it.")
            whole = _VOCABULARY in card["checksums"] and card["checksums"].items() <= _checksums(self.path).items()
        except FileNotFoundError:
            raise UserError(f"{self.path} holds no model. Give the folder of a finished run.") from None
        except (ValueError, KeyError, TypeError):
            whole = False
        if not whole:
            raise UserError(f"The model in {self.path} is damaged. Copy it again, or train it again with a new out.")
        return card

    @property
    def config(self) -> Any:
        return typed(plugin_class(self.card["plugin"]).Config, self.card["config"], "model")

    @property
    def learnt_outcomes(self) -> tuple[str, ...]:
        """The tasks whose outcomes a hazard head has taught these weights, or those that they started from."""
        return tuple(self.card["training"].get("learnt_outcomes", ()))

    @cached_property
    def vocabulary(self) -> Vocabulary:
        self.verify()
        return Vocabulary.load(self.path / _VOCABULARY)

    @property
    def members(self) -> dict[str, "SavedModel"]:
        """The models that a combination holds, by name. A pretrained one holds only those that pretrain."""
        held = [
            name
            for name in self.card["features"].get(MEMBERS, ())
            if f"{MEMBERS}/{name}/{_CARD}" in self.card["checksums"]
        ]
        return {name: SavedModel(self.path / MEMBERS / name) for name in held}

    @property
    def network(self) -> "SavedModel":
        """A combination's first network, and otherwise this model."""
        members = self.members.values()
        return next((each for each in members if issubclass(plugin_class(each.card["plugin"]), GradientPlugin)), self)

    def new_model(self) -> Plugin:
        """A plugin with this one's config and vocabulary, and no weights."""
        return plugin_class(self.card["plugin"])(self.config, self.vocabulary)

    def load(self) -> Plugin:
        """The fitted model, on the CPU."""
        model = self.new_model()
        if model.stores_training_data:
            raise UserError(f"The model of {self.path} is its training data, so it was not saved. Use another.")
        features = self.card["features"]
        try:
            model.restore(self.path, features)
        except UserError:
            raise
        except Exception as error:  # each library has its own for a file that it cannot read
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise UserError(f"The model in {self.path} cannot be loaded ({cause}). Train it again.") from error
        return model.eval()

    def copy(self, folder: Path) -> "SavedModel":
        """Only the files that the card vouches for: any other might be a link to a private one."""
        for name in (_CARD, *self.card["checksums"]):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.path / name, folder / name)
        return SavedModel(folder)


def _checksums(folder: Path) -> dict[str, int]:
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder).as_posix(): digests.checksum(file) for file in files}
