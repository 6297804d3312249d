"""The callbacks and loggers that a user names in the `trainer` section."""

from importlib import import_module
from typing import Any

from lightning import Callback
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import Logger

from catchfm.errors import UserError


def check_user_classes(settings: dict[str, Any]) -> None:
    """Refuse an entry that names no such class. Nothing is made, since a logger may connect to its service."""
    for key, base in {"callbacks": Callback, "logger": Logger}.items():
        for entry in _listed(settings.get(key)):
            if not isinstance(entry, base):
                _class_of(entry, base)


def user_options(settings: dict[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments for the user's callbacks and loggers."""
    callbacks = [_instance(entry, Callback) for entry in _listed(settings.get("callbacks"))]
    loggers = [_instance(entry, Logger) for entry in _listed(settings.get("logger"))]
    options = {
        "callbacks": callbacks,
        "logger": loggers or settings.get("logger") is not False,  # True is Lightning's default logger
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
    }
    if any(isinstance(callback, ProgressBar) for callback in callbacks):
        options["enable_progress_bar"] = True
    return options


def _listed(value: Any) -> list[Any]:
    if value is None or isinstance(value, bool):
        return []
    return value if isinstance(value, list) else [value]


def _instance(entry: Any, base: type) -> Any:
    """An object as it is, or one made from `class_path` and `init_args`, as Lightning's own configs name them."""
    if isinstance(entry, base):
        return entry
    return _class_of(entry, base)(**entry.get("init_args", {}))


def _class_of(entry: Any, base: type) -> type:
    kind = base.__name__
    if not (isinstance(entry, dict) and "class_path" in entry and entry.keys() <= {"class_path", "init_args"}):
        raise UserError(f"A {kind} in the trainer settings is written as {{class_path: MODULE.CLASS, init_args: ...}}.")
    module, _, name = str(entry["class_path"]).rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(f"The {kind} {entry['class_path']} cannot be imported: {error}.") from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{entry['class_path']} is not a Lightning {kind}.")
    return found
