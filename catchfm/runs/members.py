"""The configs of the models that a combination is made of."""

from dataclasses import asdict, replace
from typing import Any

from catchfm.base.schema import merge
from catchfm.config import Config, load_config
from catchfm.errors import UserError
from catchfm.training.combination import Combination
from catchfm.training.registry import plugin_class


def member_configs(config: Config) -> dict[str, Config]:
    """By name, and empty for any other model.

    A member has the `model`, `pretrain` and `train` of its own config. Over those go the keys of the two phases that
    the run has changed, and then its own overrides. It trains on one device.
    """
    if not issubclass(plugin_class(config.model["name"]), Combination):
        return {}
    plain = load_config(None, {"model.name": config.model["name"]})
    changed = {name: _changed(getattr(config, name), getattr(plain, name)) for name in ("pretrain", "train")}
    settings = config.model_config
    members = {}
    for name, file in settings.by_name().items():
        own = load_config(file, merge(changed, settings.overrides.get(name, {})))
        plugin = plugin_class(own.model["name"])
        if issubclass(plugin, Combination):
            raise UserError(f"{name} is itself made of other models: list those in model.members.")
        if (
            own.train.label_fraction != config.train.label_fraction
            or own.pretrain.start_from != config.pretrain.start_from
        ):
            raise UserError(f"Set train.label_fraction and pretrain.start_from for the whole run, and not for {name}.")
        trainer = config.trainer | {"devices": 1, "num_nodes": 1}
        members[name] = replace(config, model=own.model, pretrain=own.pretrain, train=own.train, trainer=trainer)
    return members


def _changed(section: Any, plain: Any) -> dict[str, Any]:
    return {key: value for key, value in asdict(section).items() if value != getattr(plain, key)}
