"""Map a dataset's codes into a trained model's vocabulary."""

from pathlib import Path
from typing import Annotated

import typer

from catchfm.base.outputs import require_writable
from catchfm.cli import DataOverrides, TrainedRun, run_tool


def command(
    run: TrainedRun,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for code_map.csv and code_map.html.")],
    overrides: DataOverrides = None,
    crosswalk: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A GEM text file, or a table with two columns named after coding systems."),
    ] = None,
    descriptions: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A table with the columns code and description.")
    ] = None,
    leave_out: Annotated[
        list[str] | None, typer.Option(metavar="MODALITY", help="Drop its unmatched codes, not read them as unknown.")
    ] = None,
    encoder: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="A sentence-transformers folder, or a name to download. Default: TF-IDF."),
    ] = None,
    min_similarity: Annotated[
        float | None, typer.Option(metavar="COSINE", help="For a match by description: 0.7, or 0.85 with --encoder.")
    ] = None,
) -> None:
    """Propose a map from another site's codes to a model's.

    It writes a CSV to review, and then to give as vocabulary.code_map.
    """
    require_writable(out)

    from catchfm.transfer.proposal import map_codes

    print(
        map_codes(
            run.expanduser(),
            overrides or [],
            out.expanduser(),
            crosswalks=[path.expanduser() for path in crosswalk or []],
            descriptions=[path.expanduser() for path in descriptions or []],
            leave_out=leave_out or [],
            encoder=encoder,
            min_similarity=min_similarity,
        )
    )


if __name__ == "__main__":
    run_tool(command)
