"""The codes behind a run's scores."""

from pathlib import Path
from typing import Annotated

import typer

from catchfm.base.outputs import require_writable
from catchfm.cli import DataOverrides, TrainedRun, run_tool


def command(
    run: TrainedRun,
    overrides: DataOverrides = None,
    *,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the table and the page. [default: RUN]")] = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE", help="Explain people as `score` ranks them, not held-out patients.")
    ] = None,
    person: Annotated[str | None, typer.Option(metavar="ID", help="Give this one person's timeline.")] = None,
    who: Annotated[str, typer.Option(metavar="GROUP", help="highest (in risk), cases or random.")] = "highest",
    people: Annotated[int, typer.Option(metavar="N", min=1, help="How many of them.")] = 200,
    method: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="by_members, tree_shap, integrated_gradients, gradient_shap, deep_lift_shap or shapley_sampling. "
            "The default is the first that the model has.",
        ),
    ] = None,
) -> None:
    """Rank the codes that drive a model's scores.

    With --person, show the visits behind one person's risk.
    """
    require_writable(out or run)

    from catchfm.explain.people import ExplainedRun
    from catchfm.explain.person import write_person
    from catchfm.explain.population import write_population

    explained = ExplainedRun(run.expanduser(), overrides or ())
    out = explained.results_folder(out)
    if person is None:
        result = write_population(explained, out, as_of=as_of, who=who, count=people, method=method)
        print(f"{result.summary()}\nResults: {out / 'attribution.html'}")
    else:
        error = write_person(explained, out, person, as_of=as_of or "last", method=method)
        print(f"Completeness error: {error:.2%}.\nResults: {out / 'person.html'}")


if __name__ == "__main__":
    run_tool(command)
