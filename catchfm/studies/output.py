"""What a study shows: tables, charts, and the same figures as CSV files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from catchfm.report.pages import write_page
from catchfm.report.plotting import Chart
from catchfm.report.summary import plain_console, plain_table
from catchfm.report.tables import write_csv
from catchfm.studies.definition import StudyDefinition


class Text(NamedTuple):
    value: str
    detail: str = ""


SUPPRESSED = Text("suppressed")


class ResultRow(NamedTuple):
    group: str
    label: str
    cells: list[Text]


@dataclass(frozen=True)
class ResultTable:
    title: str
    columns: list[str]  # the first is over the labels
    rows: list[ResultRow]
    note: str = ""


@dataclass(frozen=True)
class Output:
    tables: list[ResultTable]
    charts: list[Chart]
    files: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # each CSV file's records

    def write(self, folder: Path, study: StudyDefinition, sources: list[dict[str, Any]]) -> None:
        """`sources` is what each dataset says of itself."""
        for name, records in self.files.items():
            names = dict.fromkeys(key for record in records for key in record)
            write_csv(folder / name, pa.table({key: [record.get(key) for record in records] for key in names}))
        write_page(
            folder / "study.html",
            "study.html",
            study=study,
            m={
                "simulated": any(source["simulated"] for source in sources),
                "source": ", ".join(dict.fromkeys(source["name"] for source in sources)),
            },
            tables=self.tables,
            charts=self.charts,
        )

    def print(self) -> None:
        console = plain_console()
        for table in self.tables:
            printed = plain_table(table.columns[1:])
            for row in table.rows:
                printed.add_row(", ".join(filter(None, row[:2])), *(cell.value for cell in row.cells))
            console.print(f"\n{table.title}", printed)
