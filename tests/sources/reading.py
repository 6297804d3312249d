"""Small inputs in, plain tuples out."""

from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa
import pyarrow.parquet as pq

from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert


def write(folder, files):
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def converted(tmp_path, source, files, **settings):
    """`files` is a path, or the name and the content of each file."""
    work = Path(mkdtemp(dir=tmp_path))
    path = write(work / "in", files) if isinstance(files, dict) else files
    return convert(DataConfig(source=str(source), path=str(path), **settings), work / "out")


def table_of(events):
    return pa.concat_tables(pq.ParquetFile(file).read() for file in events.files)


def valued(events):
    return listed(events, with_values=True)


def listed(events, with_values=False):
    """For each source ID, its events in the order of the files, as "date code" or as "date code number unit text"."""
    ids = pq.ParquetFile(events.subject_ids_file).read().to_pydict()
    source_id, found = dict(zip(ids["subject_id"], ids["source_id"], strict=True)), {}
    for row in table_of(events).to_pylist():
        time = str(row["time"] or "").removesuffix(" 00:00:00")
        parts = [time, row["code"]]
        if with_values:
            number = row.get("numeric_value")
            parts += [None if number is None else f"{number:g}", row.get("unit"), row.get("text_value")]
        found.setdefault(source_id[row["subject_id"]], []).append(" ".join(filter(None, parts)))
    return found


def dropped(events, line="events"):
    return events.info["account"][line]["dropped"]


def about(events, code):
    return next(row for row in events.codes.to_pylist() if row["code"] == code)
