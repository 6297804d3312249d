"""Holds settings to the limit on nesting, before any code that recurses reads them."""

import yaml

from catchfm.base.limits import NESTING_LEVELS, require_within

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def require_shallow(levels: int, where: str) -> None:
    require_within(levels, NESTING_LEVELS, "levels", f"{where} is nested to", "check its brackets and indents")


def require_shallow_yaml(text: str, where: str) -> None:
    """An alias counts for as many levels as what it stands for."""
    levels_of: dict[str | None, int] = {}  # by anchor
    anchors: list[str | None] = []  # of the lists and mappings that are open
    deepest = [0]  # the deepest level within the document, and within each of those
    for event in yaml.parse(text, _LOADER):
        if isinstance(event, yaml.CollectionStartEvent):
            anchors.append(event.anchor)
            deepest.append(len(anchors))
        elif isinstance(event, yaml.AliasEvent):
            deepest[-1] = max(deepest[-1], len(anchors) + levels_of.get(event.anchor, 0))
        elif isinstance(event, yaml.CollectionEndEvent):
            inner = deepest.pop()
            anchor = anchors.pop()
            levels_of[anchor] = inner - len(anchors)
            deepest[-1] = max(deepest[-1], inner)
        require_shallow(deepest[-1], where)
