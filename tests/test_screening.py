import csv
import shutil
from datetime import datetime

import numpy as np
import pyarrow.compute as pc
import pytest

import catchfm
from catchfm import UserError
from catchfm.evaluation.drift import Profile
from catchfm.runs.screener import Screener
from catchfm.scoring.rank import Flagging
from tests.small_runs import read, trained


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def known(run):
    """Two diagnoses that the model knows, and that make nobody ineligible."""
    codes = Screener.load(run.path).model.vocabulary.codes
    return [code for code in codes if code.startswith(("ICD9CM/4", "ICD9CM/5"))][:2]


def site(folder, codes, *, people=40, born=1975):
    """Settings for a table in which everyone has each code in 2011 and in 2013."""
    rows = [
        f"P{person:03},{year}-03-01,{code},{born}-01-01,F"
        for person in range(people)
        for year in (2011, 2013)
        for code in codes
    ]
    (folder / "site.csv").write_text("\n".join(["subject_id,time,code,birth_date,sex", *rows]))
    return {"data.source": "table", "data.path": folder / "site.csv", "data.accept": ["all"]}


def test_a_score_is_the_risk_that_the_run_was_measured_with(run):
    measured = read(run.path / "predictions.parquet").filter(pc.field("prediction_time") == datetime(2011, 12, 31))
    listed = {row["subject_id"]: row for row in run.score("2011-12-31").table.to_pylist()}
    assert len(measured) > 100
    for row in measured.to_pylist():
        own = listed[str(row["subject_id"])]
        assert own["risk"] == row["predicted_boolean_probability"]
        assert own["flagged"] == row["predicted_boolean_value"]


def test_capacity_or_a_threshold_decides_who_is_flagged(run):
    top, cut = run.score("2013-12-31", top=7), run.score("2013-12-31", threshold=0.03)
    risk = top.table["risk"].to_numpy()
    assert (np.diff(risk) <= 0).all()
    assert top.table["flagged"].to_pylist() == [True] * 7 + [False] * (len(risk) - 7)
    assert 0 < (risk >= 0.03).sum() < len(risk)
    assert cut.table["flagged"].to_pylist() == (risk >= 0.03).tolist()
    assert top.warnings == []


def test_a_tie_at_the_edge_of_the_top_is_told():
    risk = np.array([0.5, 0.2, 0.2, 0.2, 0.1])
    assert Flagging(top=2).cut(risk, 0.9) == (
        2,
        "the top of the list, down to a risk of 20%, which 2 more people share",
    )
    assert Flagging(top=99).cut(risk, 0.9)[0] == 5


@pytest.mark.parametrize(
    "wrong", [{"threshold": 5}, {"threshold": float("nan")}, {"top": 0}, {"top": 1, "threshold": 0.1}, {"reasons": -1}]
)
def test_a_wrong_rule_is_refused(wrong):
    with pytest.raises(UserError):
        Flagging(**wrong)


def test_only_flagged_people_get_reasons(run, tmp_path):
    ranking = run.score("2013-12-31", top=5, reasons=2)
    codes = ranking.table["reason_1_code"].to_pylist()
    assert any(codes[:5])
    assert not any(codes[5:])
    ranking.write(tmp_path / "list.csv")
    ranking.write(tmp_path / "list.csv")
    nobody = run.score("2013-12-31", threshold=1, reasons=2)
    assert nobody.table.column_names == ranking.table.column_names


def test_a_new_code_is_a_counted_unknown_and_a_new_modality_is_ignored(run, known, tmp_path):
    plain = run.score("2013-12-31", site(tmp_path, [*known, "ICD9CM/E999.1"]))
    assert plain.codes == {"events": 240, "unknown": 80}
    assert any("does not know the codes of 33%" in warning for warning in plain.warnings)
    more = run.score("2013-12-31", site(tmp_path, [*known, "ICD9CM/E999.1", *(f"WARD/{n}" for n in range(9))]))
    assert (more.codes, plain.notes) == (plain.codes, [])
    assert "720 more are ignored" in more.summary()
    assert more.table["risk"].equals(plain.table["risk"])


def test_mostly_unknown_codes_are_refused_until_they_are_mapped(run, known, tmp_path):
    native = run.score("2013-12-31", site(tmp_path, known))
    foreign = site(tmp_path, ["ICD9CM/E999.0", "ICD9CM/E999.1"])
    with pytest.raises(UserError, match="160 of the 160 events"):
        run.score("2013-12-31", foreign)
    (tmp_path / "map.csv").write_text(f"code,target\nICD9CM/E999.0,{known[0]}\nICD9CM/E999.1,{known[1]}\n")
    assert run.score("2013-12-31", foreign | {"vocabulary.code_map": tmp_path / "map.csv"}).table.equals(native.table)


def test_other_ages_and_codes_are_told_in_words(run, known, tmp_path):
    summary = run.score("2013-12-31", site(tmp_path, known, people=300, born=1928)).summary()
    assert "Ages differ much from the training data: the mean is 86 here" in summary
    assert "Codes differ much from the training data" in summary
    assert "P0" not in summary


def test_a_few_people_drawn_from_the_training_mix_seldom_raise_a_warning():
    random, ages, shares = (
        np.random.default_rng(0),
        np.array([0, 2, 2, 2, 2, 1, 1, 0, 0, 0]) / 10,
        0.5 / np.arange(1, 101) ** 0.5,
    )

    def drawn(people):
        return Profile(people, list(random.multinomial(people, ages)), 45, list(random.binomial(people, shares)), 1, 0)

    warned = [bool(drawn(people).differences(drawn(500), ["A"] * 101)) for people in (1, 5, 30, 500) * 100]
    assert np.mean(warned) < 0.01


def test_a_list_replaces_only_a_list(run, tmp_path):
    ranking, file = run.score("2013-12-31"), tmp_path / "list.csv"
    ranking.write(file)
    ranking.write(file)
    header, *rows = csv.reader(file.read_text().splitlines())
    assert header[:4] == ["rank", "subject_id", "risk", "flagged"]
    assert len(rows) == len(ranking.table)
    annotated = file.read_text().replace("\n", ',"called on"\n', 1)
    for content in (annotated, "subject_id,time,code\n1,2013-01-01,A\n"):
        file.write_text(content)
        with pytest.raises(UserError, match="is not a list"):
            ranking.write(file)
        assert file.read_text() == content


def test_a_model_folder_scores_alone(run, known, tmp_path):
    alone = catchfm.load(shutil.copytree(run.path / "model", tmp_path / "copy"))
    settings = site(tmp_path, known) | {"data.cache": tmp_path / "cache"}
    assert alone.score("last", settings).table.equals(run.score("last", settings).table)
    with pytest.raises(UserError, match="Name the records"):
        alone.score("last")
    with pytest.raises(UserError, match=r"not cohort\.task"):
        alone.score("last", settings | {"cohort.task": "liver"})
