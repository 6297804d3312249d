"""The `data.simulator` section of a config."""

from dataclasses import dataclass, field

from catchfm.base.schema import typed_date
from catchfm.errors import UserError

_MESS_MAXIMA = {"run_out_months": 12, "run_out_share": 1, "repeats": 1, "strays": 1, "leavers": 1, "rule_outs": 1}


@dataclass
class MessConfig:
    """Faults of real extracts. There are none by default."""

    run_out_months: int = 0  # thin months after the last complete day
    run_out_share: float = 0.08  # of the usual visits, in those months
    repeats: float = 0.0  # the share of records that are written twice
    strays: float = 0.0  # records dated years outside the extract, as a share of all records
    leavers: float = 0.0  # the share of people each year whose rows stop, with no record of leaving
    cover: bool = True  # false leaves out the periods of cover
    rule_outs: float = 0.0  # the share of people who get `rule_out_code` at one visit
    rule_out_code: str = "SUSPECTED/ICD9CM/162.9"
    renamed_from: str | None = None  # the day from which `renamed_system` is written as `renamed_to`
    renamed_system: str = "ICD9CM"
    renamed_to: str = "9"

    def __post_init__(self) -> None:
        for key, maximum in _MESS_MAXIMA.items():
            if not 0 <= getattr(self, key) <= maximum:
                raise UserError(f"data.simulator.mess.{key} must be from 0 to {maximum}, not {getattr(self, key)}.")
        if self.renamed_from:
            self.renamed_from = typed_date(str(self.renamed_from), "data.simulator.mess.renamed_from").isoformat()


@dataclass
class SimulatorConfig:
    years: int = 10  # calendar years, ending with 2013
    visit_rate: float = 1.0  # scales everyday visits and the follow-up of chronic conditions
    background_codes: int = 6000  # diagnoses, procedures, drugs and orders that bear on no outcome
    incidence_scale: float = 1.0  # scales the incidence of the five outcomes
    signal_strength: float = 1.0  # scales what a prodrome and a risk factor add; 0 leaves age and sex
    null_outcomes: bool = False  # outcomes depend on nothing, and only the work-up foretells them
    world: int = 0  # any other number redraws effect sizes, lead times and code frequencies
    labs: bool = False  # results at some visits, which drift during an episode
    smoking: bool = False  # an attribute that raises the risk of lung cancer
    mess: MessConfig = field(default_factory=MessConfig)
