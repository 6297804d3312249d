"""A plugin fitted as a run fits it, without calibration or a report, and kept in memory beside its saved copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from catchfm.cohort.config import SPLITS
from catchfm.config import load_config
from catchfm.data.samples import Samples
from catchfm.data.vocabulary import Vocabulary
from catchfm.fitting import new_model, pretrains
from catchfm.preparation import prepare
from catchfm.training import phases
from catchfm.training.gradient import Decoder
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
        vocabulary = Vocabulary.empty().grown(data.shards, data.index_rows("train"), config.vocabulary)

        def job(phase: str, start: SavedModel | None) -> phases.Job:
            paths = folder / "checkpoints", folder / "logs", folder / phase
            return phases.Job(config.model["name"], config.seed, config.trainer, start, *paths)

        start, model = None, new_model(config, vocabulary)
        if pretrains(config):
            assert isinstance(model, Decoder)
            records, tuning = (data.records(split, vocabulary) for split in ("train", "tuning"))
            start = phases.pretrain(model, records, tuning, config.pretrain, job("pretrained", None))
            model = new_model(config, vocabulary)
        train, tuning, held_out = (data.samples(data.rows(split).sort_by("subject_id"), vocabulary) for split in SPLITS)
        return cls(model, phases.train(model, train, tuning, config.train, job("model", start)), held_out)
