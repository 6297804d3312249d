"""A run's config. Later layers win: these defaults, the plugin's, the design's, the file, the command line."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from catchfm.base import digests, recipes, urls
from catchfm.base.nesting import require_shallow, require_shallow_yaml
from catchfm.base.schema import Role, flat, key_fields, key_types, keys_with, merge, nested, setting, typed, within
from catchfm.cohort.config import CohortConfig
from catchfm.cohort.tasks import ALL_CANCERS
from catchfm.data.config import VocabularyConfig
from catchfm.errors import UserError, require_at_least
from catchfm.evaluation.config import EvaluationConfig
from catchfm.sources.config import PREPARED, DataConfig
from catchfm.training.config import PretrainConfig, TrainConfig
from catchfm.training.registry import plugin_class

# KEY=VALUE arguments, or the same as a mapping, whose keys may be dotted or nested.
Overrides = Sequence[str] | Mapping[str, Any]
_EXTENSIONS = ("callbacks", "logger")  # keys of `trainer`
_TEXT_OR_LIST = ("cohort.task", "cohort.labels")
# In place of a plugin's defaults, ones with which no schedule of the user's can clash.
_NO_SCHEDULE = {phase: {"warmup": 0, "decay": 0} for phase in ("pretrain", "train")}


@dataclass
class Config:
    data: DataConfig = field(default_factory=DataConfig)
    cohort: CohortConfig = field(default_factory=CohortConfig)
    vocabulary: VocabularyConfig = field(default_factory=VocabularyConfig)
    model: dict[str, Any] = field(default_factory=dict)  # `name`, and that plugin's own keys
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    trainer: dict[str, Any] = setting({}, Role.HOW_ONLY)  # for Lightning's Trainer
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    out: str = setting("", Role.PATH | Role.BY_CONTENT)
    seed: int = 0

    def __post_init__(self) -> None:
        require_at_least(self, 0, "seed")
        if not self.out:
            raise UserError("out must name a folder.")

    @property
    def cache(self) -> Path:
        return self.data.cache_folder

    @property
    def model_config(self) -> Any:
        """The `model` keys as the plugin's own dataclass."""
        own = {key: value for key, value in self.model.items() if key != "name"}
        return typed(plugin_class(self.model["name"]).Config, own, "model")


HOW_ONLY = keys_with(Config, Role.HOW_ONLY)
_RECIPES: dict[str, recipes.Kind] = {
    key: item.metadata["recipe"] for key, (item, _) in key_fields(Config).items() if item.metadata.get("recipe")
}


def load_config(file: str | None = None, overrides: Overrides = (), *, with_model: bool = True) -> Config:
    """Without the model, its keys go unchecked and torch is not imported."""
    given = parse_overrides(overrides)
    values = overridden(read_config(file) if file else {}, given)
    if _get(values, "data", "source") == PREPARED:
        from catchfm.sources.prepared import open_export

        values = overridden(open_export(typed(DataConfig, values["data"], "data")).settings, values)
    seed = values.get("seed", 0)
    design = _get(values, "cohort", "design") or CohortConfig.design
    name = Path(file).stem if file else _get(values, "model", "name") or "run"
    telling = {key: value for key, value in flat(given).items() if not within(key, HOW_ONLY)}
    out = f"runs/{name}-{digests.digest(telling)[:6]}" if telling else f"runs/{name}"
    layers: list[dict[str, Any]] = [
        {"out": out, "data": {"seed": seed}, "cohort": {"seed": seed, "task": None}},
        {"cohort": recipes.read("design", str(design))},
    ]
    layers.insert(0, plugin_class(_get(values, "model", "name")).defaults if with_model else _NO_SCHEDULE)
    # Callbacks and loggers may be objects, which OmegaConf cannot hold.
    trainer = values["trainer"] if isinstance(values.get("trainer"), dict) else {}
    extensions = {key: trainer.pop(key) for key in _EXTENSIONS if key in trainer}
    config = typed(Config, merge(*layers, values))
    config.trainer |= extensions
    if with_model:
        config.model |= asdict(config.model_config)
        if config.train.label_fraction < 1:
            config.model |= plugin_class(config.model["name"]).next_token_only
    return config


def recorded(config: Config) -> dict[str, Any]:
    """Every key but the cluster, and the user's callbacks and loggers, whose arguments may hold an API key."""
    data = replace(config.data, scheduler=None)
    return asdict(replace(config, data=data, trainer=without_extensions(config.trainer)))


def without_extensions(trainer: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in trainer.items() if key not in _EXTENSIONS or value is False}


def portable(config: Config) -> dict[str, Any]:
    """The same, with paths that name the same files from any working folder."""
    values = recorded(config)
    naming_files = [*keys_with(Config, Role.PATH), *_RECIPES]
    for key, value in flat(values).items():
        if value and (owner := next((each for each in naming_files if within(key, [each])), None)):
            values = merge(values, nested(key, _absolute(owner, value)))
    return values


def _absolute(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_absolute(key, item) for item in value]
    return value if is_shipped(key, value) or urls.scheme(value) else str(Path(value).expanduser().resolve())


def is_shipped(key: str, name: str) -> bool:
    return key in _RECIPES and (
        name.lower() in recipes.shipped(_RECIPES[key]) or (_RECIPES[key], name) == ("task", ALL_CANCERS)
    )


def overridden(written: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """A file's keys under those given, less what the file says of a model or a design that is given up."""

    def changes(section: str, key: str) -> bool:
        before, after = _get(written, section, key), _get(given, section, key)
        return None not in (before, after) and before != after

    if changes("model", "name"):
        written = {key: value for key, value in written.items() if key not in ("model", "pretrain", "train")}
    if changes("cohort", "design"):
        old, new = (recipes.read("design", str(layer["cohort"]["design"])) for layer in (written, given))
        own = {key: value for key, value in written["cohort"].items() if key not in old}
        written = written | {"cohort": own | new}
    return merge(written, given)


def parse_overrides(overrides: Overrides, *, as_yaml: bool = False) -> dict[str, Any]:
    """As nested keys. An argument's value is YAML, except that a text key keeps its text, unless `as_yaml`."""
    if isinstance(overrides, Mapping):
        return _spelt(merge(*(nested(str(key), _plain(value)) for key, value in overrides.items())))
    text_keys = {key for key, kind in key_types(Config).items() if kind in (str, str | None)}
    layers = []
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        if "://" in key:
            raise UserError("A URL needs its key before it, as in data.path=postgresql://host/db.")
        if not key or not equals:
            raise UserError(
                f"'{override}' is not of the form KEY=VALUE: quote a value that has spaces, "
                "and put --config before a config's name."
            )
        is_text = key.lower() in text_keys or (key.lower() in _TEXT_OR_LIST and not re.fullmatch(r"\[.*\]", text))
        is_text |= key.lower().startswith("evaluation.comparators.")
        as_typed = is_text and text != "null" and not as_yaml
        value = text if as_typed else _from_yaml(key, text)
        layers.append(nested(key, value))
    return _spelt(merge(*layers))


def read_config(file: str, built_on_it: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's keys over those of its `base`, which is a shipped config or a path from the file's own folder."""
    path = recipes.locate("config", file).resolve()
    if path in built_on_it:
        raise UserError(f"{path} is its own base.")
    sections = {key for key, kind in key_types(Config).items() if kind not in (str, int)}
    written = _spelt(merge(*(nested(key, value) for key, value in recipes.read("config", file).items())))
    values = {key: value for key, value in written.items() if value is not None or key not in sections}
    if (base := values.pop("base", None)) is None:
        return values
    beside = path.parent / str(base)
    return merge(read_config(str(beside if beside.is_file() else base), (*built_on_it, path)), values)


def _spelt(values: dict[str, Any], section: str = "") -> dict[str, Any]:
    """Our own keys and shipped names in lower case. Paths, and keys that belong to a user's files, stay as they are."""
    ours = {"", "model.", "trainer.", *(f"{key}." for key, kind in key_types(Config).items() if is_dataclass(kind))}
    layers = []
    for name, value in values.items():
        key = section + str(name).lower()
        if isinstance(value, dict) and f"{key}." in ours:
            value = _spelt(value, f"{key}.")
        elif key.startswith("data.") and key not in _RECIPES:
            value = urls.without_secrets(value)
        elif key in _RECIPES and isinstance(value, list):
            value = [str(item).lower() if is_shipped(key, str(item).lower()) else item for item in value]
        elif key == "model.name" or is_shipped(key, str(value).lower()):
            value = value and str(value).lower()
        layers.append({str(name).lower(): value})
    return merge(*layers)


def _from_yaml(key: str, text: str) -> Any:
    """OmegaConf's YAML, in which 1e-3 is a number."""
    try:
        require_shallow_yaml(text, f"The value of {key}")
        parsed: Any = OmegaConf.to_container(OmegaConf.from_dotlist([f"value={text}"]))
    except (yaml.YAMLError, OmegaConfBaseException):
        raise UserError(f"The value of {key} is not valid YAML.") from None
    return parsed["value"]


def _plain(value: Any, level: int = 0) -> Any:
    """What Python callers write, as YAML would give it."""
    require_shallow(level, "A setting")
    if isinstance(value, Mapping):
        return {key: _plain(item, level + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, level + 1) for item in value]
    return str(value) if isinstance(value, Path | date) else value


def _get(values: dict[str, Any], section: str, key: str) -> Any:
    inner = values.get(section)
    return inner.get(key) if isinstance(inner, dict) else None
