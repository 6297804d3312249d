"""The codes that a model knows, fitted on training patients alone."""

import json
import re
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from catchfm.base import digests, entries, storage
from catchfm.data.config import VocabularyConfig
from catchfm.data.quantiles import patients_values
from catchfm.data.results import RESULT_MODALITY, with_results
from catchfm.data.shards import ATTRIBUTE_MODALITY, CODE, DAY, Shards, day_number
from catchfm.data.values import BANDS, KnownValues
from catchfm.errors import UserError, unknown
from catchfm.sources.codes import describe, modality, spell
from catchfm.sources.events import MODALITIES

UNKNOWN = 0
LEFT_OUT = -1
LEAVE_OUT = "LEAVE_OUT"  # as a code's target
_PAPERS_HISTORY_MONTHS = 60
_GROUP = re.compile(r"ICD10PCS/...|ICD[^/]*/[^.]+|ATC/....")
_SCHEMA = pa.schema({"code": pa.string(), "description": pa.string(), "modality": pa.string(), "count": pa.int64()})


@dataclass(frozen=True)
class Vocabulary:
    """Row i of the table is code ID i. ID 0 is the unknown code, and the rest start with the most frequent.

    After the codes come their results: a row for each band of a test's values, and for each categorical result.
    """

    table: pa.Table

    @classmethod
    def empty(cls) -> Self:
        return cls(pa.Table.from_pylist([{"code": "UNKNOWN", "count": 0}], _SCHEMA))

    @classmethod
    def load(cls, file: Path) -> Self:
        return cls(pq.ParquetFile(file).read())

    def save(self, file: Path) -> None:
        pq.write_table(self.table, file)

    def __len__(self) -> int:
        return len(self.table)

    @cached_property
    def codes(self) -> list[str]:
        return self.table["code"].to_pylist()

    @cached_property
    def groups(self) -> list[str | None]:
        """Each code's ICD category or ATC level 3, if it has one."""
        groups = [found[0] if (found := _GROUP.match(code)) else None for code in self.codes]
        for result in np.flatnonzero(self.modalities == RESULT_MODALITY):
            groups[result] = None
        return groups

    @cached_property
    def modalities(self) -> np.ndarray:
        """Each code's modality, as text."""
        return np.array(self.table["modality"].fill_null("").to_pylist())

    @cached_property
    def counts(self) -> dict[str, int]:
        """Each code's events among the training patients."""
        plain = self.table.filter(self.modalities != RESULT_MODALITY)
        return dict(zip(plain["code"].to_pylist(), plain["count"].to_pylist(), strict=True))

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The codes that were read as others in training, and so always are."""
        return json.loads(self._metadata.get(b"aliases", "{}"))

    @cached_property
    def values(self) -> KnownValues:
        return KnownValues.from_json(self._metadata[b"values"]) if b"values" in self._metadata else KnownValues()

    @cached_property
    def plain_codes(self) -> np.ndarray:
        """The ID of each result's code. A code has its own."""
        codes = np.arange(len(self))
        for scale in self.values.scales:
            codes[scale.first_result : scale.first_result + len(BANDS)] = scale.code
        for category in self.values.categories:
            codes[category.result] = category.code
        return codes

    def lasting(self, history_months: int | None) -> np.ndarray:
        """Whether the last event with each ID outlasts truncation.

        Only attributes do in a history as short as the papers', or in a model of format 1, which knows no values.
        """
        modalities = [ATTRIBUTE_MODALITY]
        if b"values" in self._metadata and (history_months is None or history_months > _PAPERS_HISTORY_MONTHS):
            modalities += ["diagnosis", RESULT_MODALITY]
        is_lasting = np.isin(self.modalities, modalities)
        return is_lasting | is_lasting[self.plain_codes]

    @property
    def _metadata(self) -> dict[bytes, bytes]:
        return self.table.schema.metadata or {}

    def grown(self, shards: Shards, patients: np.ndarray, config: VocabularyConfig, until: date | None = None) -> Self:
        """This vocabulary, followed by the further codes and results that these patients have by that day.

        No ID changes, and no scale.
        """
        for name in config.leave_out:
            if name not in MODALITIES:
                raise unknown("modality", name, MODALITIES)
        counts = code_counts(shards, patients, until)
        met = shards.codes.append_column("count", pa.array(counts)).cast(_SCHEMA).filter(counts > 0)
        aliases = self._fixed_aliases(shards)
        unified = {}
        if shards.mapping:
            free = {code: count for code, count in type(self)(met).counts.items() if code not in aliases}
            unified = shards.mapping.unify(self.counts, free)
        new = _merged(met, unified | aliases).filter(
            (pc.field("count") >= config.min_count)
            & ~pc.field("modality").isin(pa.array(config.leave_out, pa.string()))
            & ~pc.field("code").isin([*self.codes, LEAVE_OUT])
        )
        table = pa.concat_tables([self.table, new.sort_by([("count", "descending"), ("code", "ascending")])])
        if len(table) == 1:
            raise UserError("No code is left for the vocabulary. Lower vocabulary.min_count or leave out less.")
        kept = set(table["code"].to_pylist()) if unified else set()
        aliases |= {code: target for code, target in unified.items() if target in kept}
        metadata = {"aliases": json.dumps(aliases, sort_keys=True)}
        values = self.values
        if shards.kinds is not None:
            lookup = type(self)(table.replace_schema_metadata(metadata)).lookup(shards)
            table, values = with_results(table, values, patients_values(shards, patients, lookup, until))
        return type(self)(table.replace_schema_metadata(metadata | {"values": values.to_json()}))

    def read_as(self, shards: Shards) -> dict[str, str]:
        """The target of each code that is not simply read as itself."""
        fixed = self._fixed_aliases(shards)
        if not shards.mapping:
            return fixed
        free = [code for code in shards.codes["code"].to_pylist() if code not in fixed]
        return shards.mapping.into(self.counts, free) | fixed

    def lookup(self, shards: Shards) -> np.ndarray:
        """The ID for each of the shards' code numbers. A modality or attribute that the model never met is LEFT_OUT."""
        return self.lookup_and_order(shards)[0]

    def lookup_and_order(self, shards: Shards) -> tuple[np.ndarray, np.ndarray | None]:
        """The lookup, and each code number's place in a visit if mapping has changed it."""
        aliases = self.read_as(shards)
        codes = _renamed(shards.codes, aliases)
        ids = pc.index_in(codes["code"], self.table["code"].combine_chunks())
        modalities = pc.coalesce(self.table["modality"].take(ids), codes["modality"])
        met = pc.is_in(modalities, pc.unique(self.table["modality"]))
        met = pc.and_(met, pc.not_equal(codes["code"], LEAVE_OUT))
        met = pc.and_(met, pa.array(~shards.is_attribute))
        lookup = pc.coalesce(ids, pc.if_else(met, UNKNOWN, LEFT_OUT).cast(pa.int32())).to_numpy()
        if codes["code"].equals(shards.codes["code"]):
            return lookup, None
        ranks = pa.table({"modality": pc.index_in(modalities, pa.array(MODALITIES)), "code": codes["code"]})
        return lookup, np.argsort(pc.sort_indices(ranks, [("modality", "ascending"), ("code", "ascending")]).to_numpy())

    def _fixed_aliases(self, shards: Shards) -> dict[str, str]:
        """The aliases that no crosswalk may change."""
        reviewed = shards.mapping.reviewed if shards.mapping else {}
        return self._earlier_spellings(shards) | self.aliases | reviewed

    def _earlier_spellings(self, shards: Shards) -> dict[str, str]:
        """The shards' codes that this vocabulary knows as they were spelt when it was saved."""
        present = set(shards.codes["code"].to_pylist())
        targets = self.aliases | {code: code for code in reversed(self.codes[1:])}  # the most frequent comes last
        unknown_codes = present - targets.keys()
        if not unknown_codes:
            return {}
        respelt = {spell(code): target for code, target in targets.items() if code not in present}
        return {code: respelt[code] for code in unknown_codes & respelt.keys()}


def _renamed(codes: pa.Table, aliases: dict[str, str]) -> pa.Table:
    """The same rows, with each target in its code's place. A target's modality is its system's, if that tells."""
    if not aliases:
        return codes
    at = pc.index_in(codes["code"], pa.array(list(aliases)))
    changes = {"code": list(aliases.values()), "modality": list(map(modality, aliases.values()))}
    for name, values in changes.items():
        column = pc.coalesce(pa.array(values, pa.string()).take(at), codes[name].cast(pa.string()))
        codes = codes.set_column(codes.column_names.index(name), name, column)
    return codes


def _merged(counted: pa.Table, aliases: dict[str, str]) -> pa.Table:
    """One row for each target, with the count of all the codes that are read as it."""
    if not aliases:
        return counted
    own = {row["code"]: row for row in counted.to_pylist()}
    rows: dict[str, dict[str, Any]] = {}
    for row in _renamed(counted, aliases).to_pylist():
        code = row["code"]
        if code not in rows:
            rows[code] = (own.get(code) or row | {"description": describe([code])[0]}) | {"count": 0}
        rows[code]["count"] += row["count"]
    return pa.Table.from_pylist(list(rows.values()), _SCHEMA)


def code_counts(shards: Shards, patients: np.ndarray, until: date | None = None) -> np.ndarray:
    def count(folder: Path) -> None:
        counts = np.zeros(len(shards.codes), np.int64)
        for _, records in shards.scan(patients):
            counts += np.bincount(records[:, CODE][records[:, DAY] <= day_number(until)], minlength=len(counts))
        storage.write_array(folder / "counts.npy", counts)

    key = shards.path.name, digests.array_digest(patients), until, digests.code_digest(Path(__file__))
    return np.load(entries.cached(shards.cache, "counts", key, count) / "counts.npy")
