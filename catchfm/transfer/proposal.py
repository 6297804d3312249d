"""Proposes a target in a model's vocabulary for each of a dataset's codes, for a clinician to review."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from catchfm.data.mapping.crosswalks import Crosswalk, diagnosis_gems
from catchfm.data.shards import Shards
from catchfm.data.vocabulary import LEAVE_OUT, Vocabulary, code_counts
from catchfm.errors import UserError, unknown
from catchfm.report.pages import write_page
from catchfm.report.tables import write_csv
from catchfm.report.wording import percent
from catchfm.runs.config import scoring_config
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import mapped_shards
from catchfm.sources.codes import describe, split_qualifier
from catchfm.sources.convert import load_events
from catchfm.sources.events import MODALITIES
from catchfm.training.saved import SavedModel
from catchfm.transfer.descriptions import SentenceEncoder, Tfidf
from catchfm.transfer.supplied import read_crosswalk, read_descriptions

METHODS = ("exact", "reviewed", "crosswalk", "description", "none")
_SHOWN = 25


@dataclass
class Proposal:
    code: str
    description: str | None
    modality: str
    events: int
    target: str | None = None
    target_description: str | None = None
    method: str = "none"
    similarity: float | None = None
    nearest: str | None = None  # a match by description that was under the floor
    nearest_description: str | None = None


def map_codes(
    run: Path,
    overrides: list[str],
    out: Path,
    *,
    crosswalks: list[Path],
    descriptions: list[Path],
    leave_out: list[str],
    encoder: str | None,
    min_similarity: float | None,
) -> str:
    """Write code_map.csv and code_map.html in `out`, and return the coverage in words."""
    file = out / "code_map.csv"
    if file.exists():
        raise UserError(f"{file} exists, and may hold a review: choose another --out.")
    if min_similarity is not None and not 0 < min_similarity <= 1:
        raise UserError(f"--min-similarity must be above 0 and at most 1, not {min_similarity}.")
    for modality in set(leave_out) - set(MODALITIES):
        raise unknown("modality", modality, MODALITIES)
    vocabulary = SavedModel(RunFolder(run).final_model).vocabulary
    config = scoring_config(run, overrides)
    given = {code: text for path in descriptions for code, text in read_descriptions(path).items()}
    matcher = SentenceEncoder(encoder) if encoder else Tfidf()
    events = load_events(config.data)
    shards = mapped_shards(events, config, vocabulary)
    codes = [*shards.codes["code"].to_pylist(), *vocabulary.codes]
    systems = {code.partition("/")[0] for code in codes if "/" in code} - {""}
    supplied = Crosswalk(link for path in crosswalks for link in read_crosswalk(path, systems))
    floor = min_similarity or matcher.least_similarity
    rows = propose(shards, vocabulary, supplied, given, matcher, floor)
    for row in rows:
        if not row.target and row.modality in leave_out:
            row.target = LEAVE_OUT

    write_csv(file, pa.Table.from_pylist(list(map(asdict, rows))))
    # The page may be passed on, so it leaves out the rarest codes.
    shares = coverage(rows)
    common = [row for row in rows if row.events >= config.evaluation.min_count]
    write_page(
        out / "code_map.html",
        "code_map.html",
        source=events.info,
        methods=METHODS,
        coverage=shares,
        unread=set(MODALITIES) - set(vocabulary.modalities),
        matcher=encoder or "TF-IDF",
        floor=floor,
        commonest={method: [row for row in common if row.method == method][:_SHOWN] for method in METHODS},
    )
    lines = [f"{'Events':<12}{'':>13}" + "".join(f"{method:>13}" for method in METHODS)]
    for name, part in shares.items():
        lines.append(f"{name:<12}{part['events']:>13,}" + "".join(f"{percent(part[each]):>13}" for each in METHODS))
    return "\n".join([*lines, f"Review {file}, then give it as vocabulary.code_map."])


def propose(
    shards: Shards,
    vocabulary: Vocabulary,
    supplied: Crosswalk,
    descriptions: Mapping[str, str],
    matcher: Tfidf | SentenceEncoder,
    floor: float,
) -> list[Proposal]:
    """A row for each code, commonest first."""
    texts = _descriptions(shards.codes) | _descriptions(vocabulary.table) | dict(descriptions)
    counts = code_counts(shards, np.arange(len(shards.index))).tolist()
    known = vocabulary.counts
    default = vocabulary.read_as(shards)
    reviewed = shards.mapping.reviewed if shards.mapping else {}
    rows = []
    # A code is matched within its modality and its qualifier, so that a family's cancer never becomes the patient's.
    unmapped = defaultdict(list)
    for own, events in zip(shards.codes.to_pylist(), counts, strict=True):
        code = own["code"]
        row = Proposal(code, texts.get(code), own["modality"], events)
        rows.append(row)
        read_as = default.get(code, code)
        if read_as in known:
            row.target = read_as
            row.method = "exact" if read_as == code else "crosswalk"
        if read_as == LEAVE_OUT:
            row.target = LEAVE_OUT
        elif code in reviewed and row.method != "exact":
            row.method = "reviewed" if row.target else "none"
        elif not row.target and (target := _through(supplied, code, known)):
            row.target = target
            row.method = "crosswalk"
        elif not row.target and row.description:
            unmapped[row.modality, split_qualifier(code)[0]].append(row)
    for (modality, qualifier), group in unmapped.items():
        alike = np.array(vocabulary.codes)[vocabulary.modalities == modality].tolist()
        options = {code: texts[code] for code in alike if code in texts and split_qualifier(code)[0] == qualifier}
        if options:
            _match(group, options, matcher, floor)
    for row in rows:
        row.target_description = texts.get(row.target or "")
        row.nearest_description = texts.get(row.nearest or "")
    return sorted(rows, key=lambda row: (-row.events, row.code))


def coverage(rows: list[Proposal]) -> dict[str, dict[str, Any]]:
    """For each modality, and for all: its codes, its events, and the share of them that each method maps."""
    parts = {name: [row for row in rows if name in (row.modality, "all")] for name in (*MODALITIES, "all")}
    shares = {}
    for name, part in parts.items():
        events: Counter[str] = Counter()
        for row in part:
            events[row.method] += row.events
        if total := events.total():
            shares[name] = {"codes": len(part), "events": total} | {each: events[each] / total for each in METHODS}
    return shares


def _through(supplied: Crosswalk, code: str, known: Mapping[str, int]) -> str | None:
    """A map that ends in the other ICD revision is followed by the GEM."""
    onward = (diagnosis_gems().best(target, known) for target, _ in supplied.targets(code))
    return supplied.best(code, known) or max(filter(None, onward), key=known.__getitem__, default=None)


def _match(rows: list[Proposal], known: dict[str, str], matcher: Tfidf | SentenceEncoder, floor: float) -> None:
    # Codes that share a description are searched once, as the commonest of them.
    codes = {text: code for code, text in reversed(known.items())}
    texts = list(codes)[::-1]
    similarities, places = matcher.nearest([row.description or "" for row in rows], texts, 1)
    for row, similarity, place in zip(rows, similarities[:, 0].tolist(), places[:, 0], strict=True):
        row.similarity = round(similarity, 3)
        if row.similarity >= floor:
            row.target = codes[texts[place]]
            row.method = "description"
        elif row.similarity > 0:
            row.nearest = codes[texts[place]]


def _descriptions(table: pa.Table) -> dict[str, str]:
    codes = table["code"].to_pylist()
    texts = zip(codes, table["description"].to_pylist(), describe(codes), strict=True)
    return {code: text for code, own, official in texts if (text := own or official)}
