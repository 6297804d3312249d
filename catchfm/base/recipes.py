"""Finds and reads YAML files: the shipped configs and recipes by name, and a user's own by path."""

from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from catchfm.base.limits import YAML_BYTES, require_within
from catchfm.base.nesting import require_shallow_yaml
from catchfm.errors import UserError, unknown

Kind = Literal["config", "source", "task", "design", "rule", "study"]


def shipped(kind: Kind) -> dict[str, Path]:
    configs = {"config": files("catchfm.configs"), "study": files("catchfm.configs") / "studies"}
    folder = configs.get(kind) or files("catchfm.data_recipes") / f"{kind}s"
    return {file.stem: file for file in sorted(Path(str(folder)).glob("[!_]*.yaml"))}


def locate(kind: Kind, name: str) -> Path:
    """A shipped file's bare name wins; then a path; then `configs/demo.yaml` stands for `demo` outside a checkout."""
    known, path = shipped(kind), Path(name).expanduser()
    if name.lower() in known:
        return known[name.lower()]
    if path.is_file():
        return path
    if path.stem in known and path.parent in (Path(), Path("configs/studies" if kind == "study" else f"{kind}s")):
        return known[path.stem]
    if path.suffix in {".yaml", ".yml"}:
        raise UserError(f"The {kind} file {name} does not exist.")
    raise unknown(kind, name, known)


def read(kind: Kind, name: str) -> dict[str, Any]:
    """The file's keys, as plain containers."""
    path = locate(kind, name)
    try:
        require_within(path.stat().st_size, YAML_BYTES, "bytes", f"{path} has", f"check that it is a {kind} file")
        require_shallow_yaml(path.read_text("utf-8"), str(path))
        content = OmegaConf.load(path)
    except (yaml.YAMLError, OmegaConfBaseException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid UTF-8 YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, DictConfig):
        raise UserError(f"{path} must hold keys and values, not a list.")
    return {str(key): value for key, value in OmegaConf.to_container(content).items()}  # type: ignore[union-attr]
