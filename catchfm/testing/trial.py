"""A plugin fitted as a run fits it, without calibration or a report, and kept in memory beside its saved copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from catchfm.config import load_config
from catchfm.data.samples import Samples
from catchfm.runs.fit import Fitting
from catchfm.runs.folder import RunFolder
from catchfm.runs.prepare import prepare
from catchfm.training.plugin import Plugin
from catchfm.training.saved import SavedModel


@dataclass(frozen=True)
class Trial:
    model: Plugin
    saved: SavedModel
    held_out: Samples  # by subject_id

    @classmethod
    def run(cls, file: str | None, overrides: Sequence[str], folder: Path) -> Self:
        config = load_config(file, ["trainer.accelerator=cpu", "trainer.logger=false", *overrides])
        data = prepare(config)
        fitting = Fitting(config, data, RunFolder(folder))
        model = fitting.new_model()
        fitting.run(model)
        held_out = data.samples(data.rows("held_out").sort_by("subject_id"), fitting.vocabulary)
        return cls(model, SavedModel(fitting.folder.model), held_out)
