"""The commands, from Python. Each imports what it needs when it is called, so that `import catchfm` is instant."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from catchfm.base.outputs import require_writable
from catchfm.base.readings import one_reading
from catchfm.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa

    from catchfm.config import Overrides
    from catchfm.scoring.ranking import Ranking, TaskRankings


@dataclass(frozen=True)
class Run:
    """A run folder, or its `model` folder alone. `settings` are the command line's keys, as {"data.path": ...}."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def metrics(self) -> dict[str, Any]:
        """What metrics.json holds."""
        from catchfm.runs.folder import RunFolder

        try:
            return RunFolder(self.path).metrics()
        except FileNotFoundError:
            raise UserError(f"{self.path} holds no metrics.json. Load the folder of a finished run.") from None

    @one_reading()
    def score(
        self,
        as_of: str | date | None = None,
        settings: "Overrides" = (),
        *,
        threshold: float | None = None,
        top: int | None = None,
        reasons: int = 0,
        previous: str | Path | None = None,
        exclude: str | Path | None = None,
    ) -> "Ranking | TaskRankings":
        """Rank everyone who is eligible on that day, by default the last complete one, as `catchfm score` does."""
        from catchfm.runs.config import parse_as_of
        from catchfm.scoring.monthly import NamedPeople
        from catchfm.scoring.rank import Flagging, Request, score

        text = f"{as_of:%Y-%m-%d}" if isinstance(as_of, date) else as_of
        day = None if text is None else parse_as_of(text)
        files = (NamedPeople.read(Path(file).expanduser()) if file else None for file in (previous, exclude))
        return score(self.path, settings, Request(day, Flagging(threshold, top, reasons), *files))

    @one_reading()
    def evaluate(
        self, settings: "Overrides" = (), *, out: str | Path, recalibrate: bool = False, new_patients: bool = False
    ) -> "Run":
        """Test the model on other records or another cohort, as `catchfm evaluate` does."""
        folder = Path(out).expanduser()
        require_writable(folder)

        from catchfm.runs.tasks import evaluate_tasks

        evaluate_tasks(self.path, settings, folder, recalibrate=recalibrate, new_patients=new_patients)
        return Run(folder)


@one_reading()
def run(config: str | Path | None = None, settings: "Overrides" = (), *, out: str | Path | None = None) -> Run:
    """Train and evaluate, as `catchfm run` does. `config` is a YAML file or a shipped config's name."""
    from catchfm.config import parse_overrides
    from catchfm.runs.preflight import checked_config

    given = parse_overrides(settings) | ({} if out is None else {"out": out})
    resolved = checked_config(str(config) if config else None, given)

    from catchfm import pipeline

    pipeline.run(resolved)
    return Run(Path(resolved.out).expanduser())


def load(path: str | PathLike[str]) -> Run:
    """A run folder, or its `model` folder alone."""
    folder = Path(path).expanduser()
    if not any((folder / name).exists() for name in ("metrics.json", "model", "model.json")):
        raise UserError(f"{folder} holds no model. Give the folder of a finished run.")
    return Run(folder)


def compare(
    runs: Iterable[str | PathLike[str]], *, out: str | Path, comparators: Mapping[str, str | Path] | None = None
) -> "pa.Table":
    """Put runs side by side, as `catchfm compare` does, and return what compare.csv holds."""
    require_writable(Path(out))

    from catchfm.runs.compare import compare_tasks

    files: dict[str, str | None] = {name: str(file) for name, file in (comparators or {}).items()}
    return compare_tasks([Path(run).expanduser() for run in runs], Path(out).expanduser(), files)
