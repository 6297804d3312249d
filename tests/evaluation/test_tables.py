import csv

import pyarrow as pa
import pytest

from catchfm.report.tables import write_csv

FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t1", "\r1", "-1\n=1"]
PLAIN = ["007", "-42", "a=b", 'say "hi", twice', "two\nlines", "肺癌"]


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())])
def test_text_stays_text_and_numbers_stay_numbers(tmp_path, kind):
    path = tmp_path / "名單 [1]" / "list.csv"
    write_csv(path, pa.table({"=id": pa.array([*FORMULAS, *PLAIN, None], kind), "change": [-0.5] * 15}))
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "change"]
    assert rows == [[text, "-0.5"] for text in [*(f"'{formula}" for formula in FORMULAS), *PLAIN, ""]]
    assert path.stat().st_mode & 0o077 == 0
