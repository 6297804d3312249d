from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from catchfm.testing.planted import write_planted
from tests.breaking.commands import DECODER, TREES, command


@dataclass(frozen=True)
class Site:
    """The planted dataset with a warm cache, and an unbroken run of each of two models."""

    folder: Path
    data: list[str]

    def run(self, model, out, *settings):
        return "run", *self.data, f"data.cache={self.folder / 'cache'}", *model, f"out={out}", *settings

    @property
    def trees(self):
        return self.folder / "trees"

    @property
    def decoder(self):
        return self.folder / "decoder"

    @property
    def table(self):
        """The same records as a CSV file."""
        return "data.source=table", f"data.path={self.folder / 'table.csv'}"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Its name is one that shells, globs, SQL, URLs and OmegaConf each read in a way of their own."""
    folder = tmp_path_factory.mktemp("site") / '健保 o\'clock "a" [1]*? {x} %20 #=::${y}'
    site = Site(folder, write_planted(folder))
    events = pq.ParquetFile(folder / "meds" / "data" / "0.parquet").read().to_pylist()
    rows = (f"{row['subject_id']},{row['time']:%Y-%m-%d},{row['code']}\n" for row in events)
    (folder / "table.csv").write_text("subject_id,time,code\n" + "".join(rows))
    command(*site.run(TREES, site.trees)).succeeded()
    command(*site.run(DECODER, site.decoder)).succeeded()
    return site
