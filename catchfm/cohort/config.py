"""The `cohort` section of a config. A design recipe holds other defaults for the same keys."""

import re
from dataclasses import dataclass, replace
from math import isclose
from pathlib import Path
from typing import Any

from catchfm.base.schema import Role, setting, typed_date
from catchfm.errors import UserError, require_one_of

SPLITS = ("train", "tuning", "held_out")
WHOLE_RECORD = 1200  # months
_SEXES = {"f": "female", "female": "female", "m": "male", "male": "male", "any": "any"}

_RANGES = {
    "gap_months": (0, 1200),
    "horizon_months": (1, 1200),
    "history_months": (1, 12_000),
    "min_history_months": (0, 1200),
    "seen_within_months": (1, 12_000),
    "min_age": (0, 120),
    "max_age": (0, 200),
    "case_control_gap_months": (0, 1200),
    "case_control_min_history_months": (0, 1200),
    "enrolment_months": (0, 1200),
    "controls_per_case": (1, 10_000),
    "match_age_years": (0, 120),
    "match_visit_days": (0, 36_500),
    "match_history_months": (0, 1200),
    "match_lifetime_months": (0, 1200),
    "widen": (0, 10),
    "seed": (0, 2**63 - 1),
}


@dataclass
class CohortConfig:
    """docs/cohorts.md describes each key."""

    # `task` and `labels` are text, a list of texts or null. After `task_configs`, neither is a list.
    task: Any = setting(None, recipe="task")  # lung, unless the labels come from a file
    design: str = setting("population", Role.DESIGN_ONLY, recipe="design")
    labels: Any = setting(None, Role.PATH | Role.BY_CONTENT)
    gap_months: int = 12
    horizon_months: int = 12
    history_months: int = setting(WHOLE_RECORD, Role.KEPT_IN_TESTS)
    min_history_months: int = 12
    min_age: int = 18
    max_age: int | None = None
    sex: str | None = None  # by default, the task's
    require: list[str] = setting([])
    exclude: list[str] = setting([])
    prior_cancer: bool = setting(False, Role.DESIGN_ONLY)
    confirm: str = "none"
    split_fractions: list[float] = setting([0.6, 0.2, 0.2], Role.KEPT_IN_TESTS)
    pretrain_fraction: float = setting(0.0, Role.KEPT_IN_TESTS)
    folds: int | None = setting(None, Role.DESIGN_ONLY)
    fold: int | None = setting(None, Role.DESIGN_ONLY)
    sampling: str = setting("yearly", Role.DESIGN_ONLY)
    seen_within_months: int | None = None  # 60 where cover is recorded, and 24 where it is not
    test_from: str | None = None  # nothing that is fitted sees a later day, and held_out has no earlier time
    history_from: str = "cover"  # `record` also counts the records from before a person's cover began
    censoring: str = "inferred"  # `recorded` takes no silence for leaving, and `none` makes leavers negatives

    case_control_gap_months: int | None = setting(None, Role.DESIGN_ONLY)
    case_control_min_history_months: int | None = setting(None, Role.DESIGN_ONLY)
    enrolment_months: int = setting(0, Role.DESIGN_ONLY)
    visit_each_year: bool = setting(False, Role.DESIGN_ONLY)
    controls_never: str = setting("none", Role.DESIGN_ONLY)

    # For `sampling: matched`. A tolerance of null turns that step off.
    controls: str = setting("matched", Role.DESIGN_ONLY)
    controls_per_case: int = setting(10, Role.DESIGN_ONLY)
    reuse_controls: bool = setting(True, Role.DESIGN_ONLY)
    match_age_years: int | None = setting(2, Role.DESIGN_ONLY)
    match_visit_days: int | None = setting(30, Role.DESIGN_ONLY)
    match_history_months: int | None = setting(12, Role.DESIGN_ONLY)
    match_lifetime_months: int | None = setting(None, Role.DESIGN_ONLY)
    widen: int = setting(0, Role.DESIGN_ONLY)
    seed: int = setting(0, Role.DESIGN_ONLY)

    # The task's recipe as `with_outcome` read it, so that a saved model needs no file.
    outcome: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.task = _one_or_several(self.task, "cohort.task")
        self.labels = _one_or_several(self.labels, "cohort.labels")
        if not self.task and not self.labels:
            self.task = "lung"
        if self.test_from:
            self.test_from = typed_date(str(self.test_from), "cohort.test_from").isoformat()
            if self.labels or self.folds:
                raise UserError(
                    "cohort.test_from cannot be used with cohort.folds, or with cohort.labels, which do not say when "
                    "each outcome became known: remove one of them."
                )
        self.sex = self.sex and spelt_sex(self.sex, "cohort.sex")
        for key in ("require", "exclude"):
            require_codes(getattr(self, key), f"cohort.{key}")
        require_one_of(
            self,
            history_from=("cover", "record"),
            censoring=("inferred", "recorded", "none"),
            sampling=("yearly", "matched", "last_record"),
            confirm=("none", "second_code", "registry", "either"),
            controls=("matched", "random"),
            controls_never=("none", "outcome", "malignancy", "neoplasm"),
        )
        for key, (low, high) in _RANGES.items():
            if (value := getattr(self, key)) is not None and not low <= value <= high:
                raise UserError(f"cohort.{key} must be from {low} to {high:,}, not {value}.")
        if self.max_age is not None and self.max_age < self.min_age:
            raise UserError(f"cohort.max_age={self.max_age} is under cohort.min_age={self.min_age}: change one.")
        shares = self.split_fractions
        if len(shares) != len(SPLITS) or min(shares) < 0 or not isclose(sum(shares), 1):
            raise UserError("cohort.split_fractions must be the shares of train, tuning and held_out, adding up to 1.")
        if not 0 <= self.pretrain_fraction < 1:
            raise UserError(f"cohort.pretrain_fraction must be at least 0 and under 1, not {self.pretrain_fraction}.")
        folds = self.folds or 0
        fold = self.fold or 0
        if (self.folds, self.fold) != (None, None) and not (folds >= 2 and 1 <= fold <= folds):
            raise UserError("cohort.folds must be 2 or more, with cohort.fold from 1 to that number.")
        if self.folds and not sum(shares[:2]):
            raise UserError("With cohort.folds, cohort.split_fractions must give train and tuning a share.")
        if self.labels and self.case_control:
            raise UserError(f"cohort.labels is a whole cohort: remove it or cohort.design={self.design}.")
        if self.labels and self.confirm != "none":
            raise UserError("cohort.confirm cannot change the labels of cohort.labels: remove one of the two.")
        if not self.case_control and (self.enrolment_months or self.visit_each_year or self.controls_never != "none"):
            raise UserError(
                "cohort.enrolment_months, .visit_each_year and .controls_never need a case-control design, "
                "such as cohort.design=matched."
            )

    @property
    def name(self) -> str:
        """Of the label file, or else of the task."""
        return "+".join(Path(each).stem for each in as_list(self.labels or self.task))

    @property
    def only_sex(self) -> str | None:
        """`female` or `male`, if the config or its task's recipe leaves out the other."""
        sex = self.sex or (self.outcome or {}).get("sex")
        return None if sex == "any" else sex

    @property
    def case_control(self) -> bool:
        return self.sampling != "yearly"

    @property
    def pretrain_split(self) -> str:
        return "pretrain" if self.pretrain_fraction else "train"

    def for_cases_and_controls(self) -> "CohortConfig":
        """The config with the `case_control_*` keys in force."""
        gap = self.case_control_gap_months
        history = self.case_control_min_history_months
        return replace(
            self,
            gap_months=self.gap_months if gap is None else gap,
            min_history_months=self.min_history_months if history is None else history,
        )


def as_list(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else list(value or [])


def spelt_sex(sex: object, key: str) -> str:
    if str(sex).lower() not in _SEXES:
        raise UserError(f"{key} must be female, male or any, not '{sex}'.")
    return _SEXES[str(sex).lower()]


def require_codes(codes: object, key: str) -> None:
    if not isinstance(codes, list) or not all(re.fullmatch(r"[^/]+/.+", str(code)) for code in codes):
        raise UserError(f"{key} must be a list of SYSTEM/code, such as [ICD9CM/162].")


def _one_or_several(value: object, key: str) -> str | list[str] | None:
    """A list of one acts as that one."""
    if not value:
        return None
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str | Path | int) and each != "" for each in values):
        raise UserError(f"{key} must be a name or a path, or a list of them such as [a,b].")
    texts = list(dict.fromkeys(map(str, values)))
    return texts if len(texts) > 1 else texts[0]
