"""The `data.simulator` section of a config."""

from dataclasses import dataclass


@dataclass
class SimulatorConfig:
    years: int = 10  # calendar years, ending with 2013
    visit_rate: float = 1.0  # scales everyday visits and the follow-up of chronic conditions
    background_codes: int = 6000  # diagnoses, procedures, drugs and orders that bear on no outcome
    incidence_scale: float = 1.0  # scales the incidence of the five outcomes
    signal_strength: float = 1.0  # scales what a prodrome and a risk factor add; 0 leaves age and sex
    null_outcomes: bool = False  # outcomes depend on nothing, and only the work-up foretells them
    world: int = 0  # any other number redraws effect sizes, lead times and code frequencies
