"""Reads a dataset's codes as a model's: reviewed rows first, then exact matches, then the ICD crosswalks."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from pathlib import Path

from catchfm.data.mapping.crosswalks import PART, diagnosis_gems
from catchfm.data.shards import Shards
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError

_NINTH = "ICD9CM/"
_TENTH = "ICD10CM/"
# ICD-10 folds into ICD-9 with little doubt, while the other way invents detail. So ICD-9 wins unless it is this rare.
_LEAST_NINTH_SHARE = 0.1


def with_mapping(shards: Shards, vocabulary: Vocabulary | None, code_map: str | None) -> Shards:
    """The same shards, whose codes are mapped into whichever vocabulary is fitted on them or looks them up.

    `vocabulary` is a trained model's, if there is one, and then every target in `code_map` must be in it.
    """
    if not code_map:
        return replace(shards, mapping=CodeMapping())
    from catchfm.data.mapping.reviewed import read_code_map

    reviewed = read_code_map(Path(code_map).expanduser(), vocabulary)
    bare = [code for code, target in reviewed.items() if "/" not in code and target != code]
    if bare and all("/" in code for code in shards.codes["code"].to_pylist()):
        raise UserError(f"{code_map} has {len(bare):,} codes with no system, such as '{bare[0]}': write SYSTEM/code.")
    return replace(shards, mapping=CodeMapping(reviewed))


@dataclass(frozen=True)
class CodeMapping:
    reviewed: dict[str, str] = field(default_factory=dict)

    @property
    def checksum(self) -> int:
        return zlib.crc32("".join(map(repr, sorted(self.reviewed.items()))).encode())

    def into(self, known: Mapping[str, int], codes: list[str]) -> dict[str, str]:
        """What these codes are read as by a model that knows those, with their counts, if not as themselves."""
        other = _other_revision(known)
        if not other:
            return {}
        foreign = (code for code in codes if code.startswith(other) and code not in known)
        return {code: target for code in foreign if (target := diagnosis_gems().best(code, known))}

    def unify(self, known: Mapping[str, int], counts: Mapping[str, int]) -> dict[str, str]:
        """What to read the training patients' codes as, so that they are all of one ICD revision."""
        other = _other_revision(known) or _other_revision(counts)
        if not other:
            return {}
        foreign = [code for code in counts if code.startswith(other) and code not in known]
        targets = Counter({code: count for code, count in counts.items() if not code.startswith(other)})
        targets.update(known)
        aliases = {}
        for code in sorted(foreign, key=lambda code: (-counts[code], code)):
            links = sorted(diagnosis_gems().targets(code), key=itemgetter(1))
            offered = (target for target, grade in links if grade < PART)
            if target := diagnosis_gems().best(code, targets) or next(offered, None):
                aliases[code] = target
                targets[target] += counts[code]
        return aliases


def _other_revision(counts: Mapping[str, int]) -> str | None:
    """The revision to map from."""
    ninth, tenth = (sum(n for code, n in counts.items() if code.startswith(system)) for system in (_NINTH, _TENTH))
    if not ninth + tenth:
        return None
    return _TENTH if ninth >= _LEAST_NINTH_SHARE * (ninth + tenth) else _NINTH
