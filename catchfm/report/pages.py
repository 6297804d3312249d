"""HTML pages that are one file and load nothing."""

from base64 import b64encode
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from catchfm import __version__
from catchfm.base.storage import atomic
from catchfm.report import wording


def write_page(path: Path, template: str, **context: Any) -> None:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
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
        whole="{:,.0f}".format,
        base64=lambda text: b64encode(text.encode()).decode(),
    )
    with atomic(path) as partial:
        partial.write_text(pages.get_template(template).render(context), encoding="utf-8", errors="replace")
