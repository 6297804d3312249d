import pyarrow as pa
import pytest

from catchfm.errors import UserError
from catchfm.sources.ids import canonical_ids
from tests.sources.reading import converted, listed
from tests.sources.test_table import HEADER, parquet

SPELLINGS = {
    "77": ["77", "77.0", "77,0", "77.00", "7.7e+01"],
    "1234": ["1,234", "1.234", "1 234", "1'234", "1,234.00", "1234.000", "1.234000e+03"],
    "1000000": ["1,000,000", "1.000.000", "1e+06", "1.0E6"],
    "-36000000": ["-3.6e+07", "-36000000.0"],
}


@pytest.mark.parametrize(("whole", "spellings"), SPELLINGS.items())
def test_a_whole_number_has_one_spelling(whole, spellings):
    assert canonical_ids(pa.array([*spellings, None]), "").to_pylist() == [*[whole] * len(spellings), None]


def test_other_ids_stay_as_they_are():
    ids = ["007", "7", "7.5", "12e34", "A-1.0", "943 476 5919", "-7391666713304457659"]
    assert canonical_ids(pa.array(ids), "").to_pylist() == ids


@pytest.mark.parametrize(
    "text", ["1.2E+11", "1,23457E+11", "1.23457e+11", "1.2e+06", "3.5e+18", "9007199254740992.0", "7.000"]
)
def test_an_id_that_may_have_lost_digits_is_refused(text):
    with pytest.raises(UserError, match=r"^Column MRN has IDs .*as text"):
        canonical_ids(pa.array(["1", text]), "Column MRN")


def test_a_patient_is_one_however_each_file_wrote_the_id(tmp_path):
    files = {"a.csv": HEADER + "7.0,2010-01-01,A\n007,2010-01-01,B\n", "b.csv": HEADER + "7,2011-01-01,C\n"}
    assert listed(converted(tmp_path, "table", files)) == {
        "7": ["2010-01-01 A", "2011-01-01 C"],
        "007": ["2010-01-01 B"],
    }
    with pytest.raises(UserError, match=r"Column subject_id .* lost digits"):
        converted(tmp_path, "table", {"a.parquet": parquet(subject_id=[2.0**60], time=["2010-01-01"], code=["A"])})
