"""A run's patient embeddings, or its decoder, for use outside catchfm."""

from pathlib import Path
from typing import Annotated

import typer

from catchfm.base.outputs import require_writable
from catchfm.cli import DataOverrides, TrainedRun, run_tool
from catchfm.errors import UserError


def command(
    run: TrainedRun,
    overrides: DataOverrides = None,
    *,
    embeddings: Annotated[Path | None, typer.Option(metavar="FILE.parquet", help="Write patient embeddings.")] = None,
    hugging_face: Annotated[Path | None, typer.Option(metavar="DIR", help="Write GPTNeoX checkpoints.")] = None,
    split: Annotated[str, typer.Option(metavar="NAME", help="Embed train, tuning or held_out.")] = "held_out",
    as_of: Annotated[
        str | None, typer.Option(metavar="DATE", help="Embed everyone whom `score` would rank, and not a split.")
    ] = None,
) -> None:
    """Write patient embeddings or a Hugging Face checkpoint."""
    if not embeddings and not hugging_face:
        raise UserError("Give --embeddings FILE.parquet, --hugging-face DIR or both.")
    for folder in filter(None, [embeddings and embeddings.parent, hugging_face]):
        require_writable(folder)

    from catchfm.explain.export import export_checkpoints, export_embeddings
    from catchfm.explain.people import ExplainedRun

    exported = ExplainedRun(run.expanduser(), overrides or ())
    if hugging_face:
        print(export_checkpoints(exported, hugging_face.expanduser()))
    if embeddings:
        print(export_embeddings(exported, embeddings.expanduser(), as_of=as_of, split=split))


if __name__ == "__main__":
    run_tool(command)
