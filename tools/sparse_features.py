"""Sparse features of a run's patient embeddings."""

from pathlib import Path
from typing import Annotated

import typer

from catchfm.base.outputs import require_writable
from catchfm.cli import DataOverrides, run_tool


def command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A finished run of a neural network.")],
    overrides: DataOverrides = None,
    *,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the tables and the page. [default: RUN]")] = None,
    k: Annotated[int, typer.Option(metavar="N", help="Active features in the autoencoder that is explained.")] = 16,
    features: Annotated[int, typer.Option(metavar="N", help="Features in each autoencoder.")] = 256,
    steps: Annotated[int, typer.Option(metavar="N", help="Training steps for each autoencoder.")] = 600,
    rows: Annotated[int, typer.Option(metavar="N", help="The most training and held-out samples, each.")] = 5000,
    explained: Annotated[int, typer.Option(metavar="N", help="Features to describe.")] = 8,
) -> None:
    """Describe the features of a network that mark cases.

    They come from TopK sparse autoencoders, fitted on patient embeddings.
    """
    require_writable(out or run)

    from catchfm.explain.people import ExplainedRun
    from catchfm.explain.sparse_features import SparseSettings, write_sparse_features

    settings = SparseSettings(k, features, steps, rows, explained)
    finished = ExplainedRun(run.expanduser(), overrides or ())
    out = finished.results_folder(out)
    sweep, _ = write_sparse_features(finished, out, settings)
    row = next(row for row in sweep.to_pylist() if row["k"] == k)
    print(
        f"With k={k}: sensitivity {row['sensitivity']:.1%} against the model's {row['model_sensitivity']:.1%}, "
        f"{row['unexplained_variance']:.1%} of the variance unexplained, {row['dead_share']:.0%} of the features dead."
        f"\nResults: {out / 'sparse_features.html'}"
    )


if __name__ == "__main__":
    run_tool(command)
