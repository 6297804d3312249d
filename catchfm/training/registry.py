"""Finds plugins: the built-in ones by scanning their folder, and others through the `catchfm.plugins` entry point."""

from dataclasses import fields
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from catchfm.errors import UserError, unknown

if TYPE_CHECKING:
    from catchfm.training.plugin import Plugin

GROUP = "catchfm.plugins"


def plugin_modules() -> dict[str, str]:
    """Each plugin's module, by name. None of them is imported."""
    built_in = {module.name: f"{GROUP}.{module.name}" for module in iter_modules(import_module(GROUP).__path__)}
    return {point.name: point.module for point in entry_points(group=GROUP)} | built_in


def plugin_module(name: object) -> str:
    """That of the plugin which model.name names."""
    modules = plugin_modules()
    if not name:
        raise UserError("Name a model, with --config or model.name. `catchfm list` shows both.")
    if str(name) not in modules:
        raise unknown("model", str(name), modules)
    return modules[str(name)]


def plugin_class(name: str) -> "type[Plugin]":
    """The one Plugin subclass that the named module defines."""
    from catchfm.training.plugin import Plugin

    try:
        module = import_module(plugin_module(name))
    except ImportError as error:
        raise UserError(f"The plugin '{name}' cannot be loaded: {error}. Install what it needs.") from None
    classes = [value for value in vars(module).values() if isinstance(value, type) and issubclass(value, Plugin)]
    own = [value for value in classes if value.__module__ == module.__name__]
    if len(own) != 1:
        raise UserError(f"The plugin '{name}' must define one Plugin subclass in {module.__name__}, not {len(own)}.")
    for base in own[0].__mro__[1:]:
        if issubclass(base, Plugin) and not _keys(base) <= _keys(own[0]):
            raise UserError(f"The Config of the plugin '{name}' must extend {base.__name__}.Config.")
    return own[0]


def _keys(plugin: "type[Plugin]") -> set[str]:
    return {field.name for field in fields(plugin.Config)}
