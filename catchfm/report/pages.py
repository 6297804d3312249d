"""HTML and Markdown pages that are one file and load nothing."""

import re
from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from catchfm import __version__
from catchfm.base.storage import atomic
from catchfm.report import wording

_MARKUP = re.compile(r"[\\`*\[\]<>|#&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def write_page(path: Path, template: str, **context: Any) -> None:
    """What is filled in stays text, in HTML and in Markdown."""
    is_markdown = template.endswith(".md")
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=not is_markdown,
        finalize=_as_markdown_text if is_markdown else None,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=is_markdown,
    )
    pages.globals.update(METRICS=wording.METRICS, MAIN=wording.MAIN, SERIES=wording.SERIES, version=__version__)
    pages.filters.update(
        number=wording.number,
        interval=wording.interval,
        percent=wording.percent,
        tie_sentence=wording.tie_sentence,
        overlap_sentence=wording.overlap_sentence,
        verdict=wording.verdict,
        versus_sentence=wording.versus_sentence,
        more_found=wording.more_found,
        threshold_rule=wording.threshold_rule,
        whole="{:,.0f}".format,
        base64=lambda text: b64encode(text.encode()).decode(),
    )
    with atomic(path) as partial:
        partial.write_text(pages.get_template(template).render(context), encoding="utf-8", errors="replace")


def _as_markdown_text(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", re.sub(r"\s+", " ", str(value)))
