import base64
import re
import shutil
import stat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

from catchfm.errors import UserError
from catchfm.explain.attribution import Explainer
from catchfm.explain.people import ExplainedRun
from catchfm.explain.person import _row_of
from catchfm.explain.population import explain_population
from catchfm.report.tables import write_csv
from catchfm.testing import planted
from catchfm.tools.attribute import command as attribute

DAY = f"{planted.PREDICTION_TIME:%Y-%m-%d}"


def text_of(page):
    """The page with its pictures' text."""
    html = page.read_text("utf-8")
    return re.sub(r"base64,([^\"]+)", lambda found: base64.b64decode(found[1]).decode(), html)


def test_a_populations_page_has_codes_and_heat_maps_but_no_ids(finished, tmp_path, capsys):
    attribute(finished("lumic").path, out=tmp_path, people=20)
    page, table = text_of(tmp_path / "attribution.html"), csv.read_csv(tmp_path / "attribution.csv")
    assert set(table["code"][:2].to_pylist()) == set(planted.MARKERS)
    assert pc.min(table["people"]).as_py() >= 5
    assert "Hemoptysis, unspecified" in page
    assert re.findall(r"Channel (\d)", page) == list("123456")
    assert str(planted.FIRST_ID)[:6] not in page + capsys.readouterr().out


def test_heat_maps_hold_each_codes_contribution_in_its_months(fitted):
    model, samples = fitted("lumic")
    cases = samples[np.flatnonzero(samples.labels)[1:9]]
    result = explain_population(Explainer(model), cases, min_count=8)
    for row in result.codes.slice(0, 2).to_pylist():
        (months,) = result.grid[np.array(model.view().channels) == model.vocabulary.codes.index(row["code"])]
        assert months[-3:].sum() == pytest.approx(row["contribution"])
        assert not months[:-3].any()
    assert (~np.isnan(result.grid).all(2)).sum() == len(result.codes) == 2


def test_a_persons_page_is_private_and_has_the_runs_own_risk(finished, tmp_path):
    run = finished("fm")
    measured = pq.ParquetFile(run.path / "predictions.parquet").read().to_pylist()
    eligible = run.eligible(DAY).rows["subject_id"].to_pylist()
    case = next(row for row in measured[6:] if row["boolean_value"] and row["subject_id"] in eligible)
    attribute(run.path, out=tmp_path, person=str(case["subject_id"]), as_of=DAY)
    events = csv.read_csv(tmp_path / "person.csv").sort_by([("contribution", "descending")])
    assert events["code"][0].as_py() in planted.MARKERS
    assert pc.max(events["date"]).as_py() <= planted.PREDICTION_TIME.date()
    shown = re.search(r"risk is ([\d.]+)%", text_of(tmp_path / "person.html"))[1]
    assert float(shown) == pytest.approx(100 * case["predicted_boolean_probability"], rel=0.01)
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_people_can_be_explained_as_of_a_day(finished, tmp_path):
    attribute(finished("lightgbm").path, out=tmp_path, as_of=DAY, people=30)
    assert csv.read_csv(tmp_path / "attribution.csv")["code"][0].as_py() in planted.MARKERS
    assert f"30 people at highest risk, as of {DAY}" in text_of(tmp_path / "attribution.html")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"who": "case"}, "Did you mean 'cases'"),
        ({"who": "cases", "as_of": DAY}, "no outcome yet"),
        ({"overrides": ["data.source=simulated"]}, "Without --as-of"),
        ({"person": "A123456789", "as_of": DAY}, r"^None of the \d+ people eligible as of 2012-12-31 has that ID"),
    ],
)
def test_mistakes_are_named(finished, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        attribute(finished("lightgbm").path, out=tmp_path, **options)


def test_nothing_is_written_into_a_model_folder(finished):
    with pytest.raises(UserError, match="nothing about patients"):
        attribute(finished("lightgbm").path / "model", as_of=DAY)


def test_other_records_are_not_taken_for_the_runs_own(finished, tmp_path):
    copy = shutil.copytree(finished("lightgbm").path, tmp_path / "run")
    table = pq.read_table(file := copy / "predictions.parquet")
    pq.write_table(table.set_column(0, "subject_id", pc.add(table["subject_id"], 1)), file)
    with pytest.raises(UserError, match="not those that"):
        ExplainedRun(copy).of_split("held_out")


def test_a_person_is_found_by_the_id_that_the_list_shows(tmp_path):
    ids = pa.chunked_array([["007", "7", "-A1", "+44 20", "'quoted", "-12", "1234"]])
    write_csv(tmp_path / "list.csv", pa.table({"subject_id": ids}))
    for row, shown in enumerate((tmp_path / "list.csv").read_text().splitlines()[1:]):
        assert _row_of(shown, ids) == _row_of(shown.strip('"'), ids) == _row_of(ids[row].as_py(), ids) == row
    assert [_row_of(shown, ids) for shown in ("1,234", " 7.0", "07", "")] == [6, 1, -1, -1]
