"""Few-shot transfer of a run's weights."""

from pathlib import Path
from typing import Annotated

import typer

from catchfm.base.outputs import require_writable
from catchfm.cli import Overrides, TrainedRun, run_tool
from catchfm.errors import UserError


def command(
    run: TrainedRun,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for few_shot.html and the tables.")],
    overrides: Overrides = None,
    method: Annotated[
        str, typer.Option(metavar="NAMES", help="Any of probe, fine_tune, logistic, gbm and forest.")
    ] = "probe,logistic,gbm",
    k: Annotated[
        str, typer.Option("--k", metavar="NUMBERS", help="The cases in a shot, or `all`.")
    ] = "1,2,4,8,12,16,24,32,48,64,128,all",
    replicates: Annotated[int, typer.Option(metavar="N", help="Shots for each k.")] = 5,
    benchmark: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="With labeled_patients.csv. For ehrshot, benchmark/new_pancan by default."),
    ] = None,
) -> None:
    """Measure how well a run learns a task from a few labels.

    This is EHRSHOT's k-shot protocol, with the run's weights and with count baselines.
    """
    try:
        ks = [int(each) for each in k.lower().replace("all", "-1").split(",")]
    except ValueError:
        raise UserError(
            f"--k must be numbers or `all` with commas between them, such as 8,32,all, not '{k}'."
        ) from None
    require_writable(out)

    from catchfm.transfer.few_shot import few_shot

    print(
        few_shot(
            run.expanduser(),
            overrides or (),
            out.expanduser(),
            methods=[name.strip() for name in method.split(",")],
            ks=ks,
            replicates=replicates,
            benchmark=benchmark.expanduser() if benchmark else None,
        )
    )


if __name__ == "__main__":
    run_tool(command)
