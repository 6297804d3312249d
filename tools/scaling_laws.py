"""Plan, run and fit an IsoFLOP sweep."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from catchfm.base.outputs import require_writable
from catchfm.cli import Overrides, run_tool
from catchfm.errors import UserError


class Stage(StrEnum):
    plan = "plan"
    run = "run"
    fit = "fit"


def command(
    flops: Annotated[list[float], Option(metavar="N", min=1, help="A compute budget. Give two or more.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the runs and the results.")],
    overrides: Overrides = None,
    config: Annotated[str, Option(metavar="NAME", help="The config that the sizes change.")] = "fm_paper",
    size: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A config, or KEY=VALUE,KEY=VALUE. By default, those based on --config."),
    ] = None,
    stage: Annotated[Stage, Option(help="plan writes jobs.txt; run also trains and fits; fit only fits.")] = Stage.run,
    budget: Annotated[float | None, Option(metavar="N", min=1, help="Recommend a size for this many FLOPs.")] = None,
    corpus_tokens: Annotated[float | None, Option(metavar="N", min=1, help="The tokens there are for it.")] = None,
) -> None:
    """Find how the best size and tokens grow with compute."""
    require_writable(out)

    from catchfm import pipeline
    from catchfm.base import storage
    from catchfm.base.progress import console
    from catchfm.base.ranks import FIRST_RANK
    from catchfm.studies.scaling import results, sweep

    out = out.expanduser()
    sizes = sweep.measure_sizes(config, size or sweep.shipped_sizes(config), overrides or ())
    jobs = sweep.plan(sizes, flops, out)
    if not jobs:
        raise UserError(
            f"No budget pays for {sweep.LEAST_STEPS} steps of any size. Raise --flops, or give a smaller --size."
        )
    for job in jobs:
        console.print(f"{job.flops:9.3g} FLOPs{job.size.weights:>15,} weights{job.tokens:>17,} tokens  {job.size.name}")
    if stage is Stage.plan:
        with storage.atomic(out / "jobs.txt") as file:
            file.write_text("".join(f"{job.command}\n" for job in jobs), "utf-8")
        print(f"Run each line of {out / 'jobs.txt'}, then this command with --stage fit.")
        return
    if stage is Stage.run:
        for job in jobs:
            pipeline.run(job.config)
    if FIRST_RANK:
        weights, tokens = results.write_results(jobs, out)
        print(f"Best weights against FLOPs: {weights}\nBest tokens against FLOPs:  {tokens}")
        if budget:
            best, enough = sweep.recommend(sizes, float(weights(budget)), budget, corpus_tokens)
            print(f"For {budget:.3g} FLOPs the law gives {weights(budget):,.0f} weights.")
            print(f"Train {best.name} on {enough:,.0f} tokens.")
        print(f"Results: {out}")


if __name__ == "__main__":
    run_tool(command)
