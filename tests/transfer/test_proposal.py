import csv
import sys

import pytest

import catchfm
from catchfm.data.mapping.crosswalks import Crosswalk
from catchfm.data.mapping.shards import with_mapping
from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import load_events
from catchfm.transfer.descriptions import SentenceEncoder, Tfidf
from catchfm.transfer.proposal import coverage, map_codes, propose
from catchfm.transfer.supplied import read_crosswalk
from tests.transfer import ehrshot
from tests.transfer.recoding import write_as_icd10
from tests.transfer.records import fitted, shards_of

OPTIONS = {"crosswalks": [], "descriptions": [], "leave_out": [], "encoder": None, "min_similarity": None}


def crosswalk(folder, text, systems=()):
    (folder / "crosswalk.txt").write_bytes(text.encode())
    return Crosswalk(read_crosswalk(folder / "crosswalk.txt", systems))


def test_each_step_in_its_order(tmp_path):
    names = {"NHIDRUG/A": "metformin 500 mg tablet", "NHIDRUG/B": "Metformin 500 mg tablet", "NHIORDER/1": "aspirin"}
    model = fitted(
        shards_of(tmp_path, [["ICD9CM/401.9 ICD9CM/786.2 NHIDRUG/A NHIDRUG/B NHIORDER/1", "NHIDRUG/B"]], names)
    )
    names = {"RxNorm/1": "Metformin 500 MG Oral Tablet", "RxNorm/2": "aspirin", "SNOMED/1": "Cough"}
    visits = ["ICD9CM/401.9 ICD10CM/I10 SNOMED/1 RxNorm/1 RxNorm/2 RxNorm/3", "RxNorm/1", "ICD10CM/I10"]
    shards = with_mapping(shards_of(tmp_path, [visits], names, {"SNOMED/1": "diagnosis"}), model, None)
    rows = propose(shards, model, crosswalk(tmp_path, "SNOMED,ICD10CM\n1,I10\n"), {}, Tfidf(), 0.7)
    assert [(row.code, row.target, row.method) for row in rows] == [
        ("ICD10CM/I10", "ICD9CM/401.9", "crosswalk"),
        ("RxNorm/1", "NHIDRUG/B", "description"),  # the commoner of two that tie
        ("ICD9CM/401.9", "ICD9CM/401.9", "exact"),
        ("RxNorm/2", None, "none"),  # its twin is of another modality
        ("RxNorm/3", None, "none"),
        ("SNOMED/1", "ICD9CM/401.9", "crosswalk"),  # through the GEM, and ahead of its description
    ]
    assert 0.7 < rows[1].similarity < 1
    shares = {"exact": 1 / 8, "reviewed": 0, "crosswalk": 3 / 8, "description": 2 / 8, "none": 2 / 8}
    assert coverage(rows)["all"] == {"codes": 6, "events": 8, **shares}


def test_an_encoder_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(UserError, match=r"\.\[mapping\]"):
        SentenceEncoder("any")


def test_tfidf_ranks_by_cosine():
    known = ["Acute pancreatitis", "Chronic pancreatitis", "Cough", "胰臟炎", "?"]
    similarity, places = Tfidf().nearest(["pancreatitis, chronic", "COUGH", "慢性胰臟炎"], known, 2)
    assert places[:, 0].tolist() == [1, 2, 3]
    assert places[0, 1] == 0
    assert similarity[1].tolist() == pytest.approx([1, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "code", "target"),
    [
        ("0FT40ZZ 5122  00000\r\n0016070 NoI9  10000\r\n", "ICD10PCS/0FT40ZZ", "ICD9Proc/51.22"),
        ("5122  0FT40ZZ 00000\n", "ICD10PCS/0FT40ZZ", "ICD9Proc/51.22"),
        ("T8853XD v5889 10000\nA000    0010  00000\n", "ICD10CM/T88.53XD", "ICD9CM/V58.89"),
        ("ICD_CODE\tICD_NAME\tSNOMED_CID\n786.2\tCough\t49727002\n1\t\tNULL\n", "SNOMED/49727002", "ICD9CM/786.2"),
        ("Map\nicd-o-3;icd9cm\n8140/3-C25.0;1570\n", "ICDO3/8140/3-C25.0", "ICD9CM/157.0"),
    ],
)
def test_supplied_crosswalks(tmp_path, text, code, target):
    assert crosswalk(tmp_path, text).best(code, {target: 1, "ICD9CM/512.2": 9}) == target


@pytest.mark.parametrize(
    ("text", "message"), [("from,to\n1,2\n", "two of the columns"), ("5122  0FT40ZZ 00000\n5123  0F", "1 of its lines")]
)
def test_a_wrong_crosswalk_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        crosswalk(tmp_path, text)


def test_the_written_map_is_what_score_takes(decoder, tmp_path):
    assets = ehrshot.write_assets(tmp_path / "assets")
    site, file = ["data.source=ehrshot", f"data.path={assets}"], tmp_path / "map" / "code_map.csv"
    (tmp_path / "names.csv").write_text("code,description\nSNOMED/59621000,<b>Unspecified essential hypertension\n")
    options = OPTIONS | {"descriptions": [tmp_path / "names.csv"], "leave_out": ["diagnosis"]}
    map_codes(decoder, site, file.parent, **options)
    rows = {row["code"]: row["target"] for row in csv.DictReader(file.read_text().splitlines())}
    assert [rows[code] for code in (ehrshot.SIGN, *ehrshot.BACKGROUND)] == [
        "ICD9CM/786.30",
        "ICD9CM/401.9",
        "LEAVE_OUT",
    ]
    assert "&lt;b&gt;Unspecified" in file.with_suffix(".html").read_text()
    with pytest.raises(UserError, match="may hold a review"):
        map_codes(decoder, site, file.parent, **options)

    (assets / "data" / "ehrshot.csv").write_text(
        (assets / "data" / "ehrshot.csv").read_text().replace("2015-01", "2013-01")
    )
    with pytest.raises(UserError, match="map_codes"):
        catchfm.load(decoder).score("last", site)
    assert (
        catchfm.load(decoder)
        .score("last", [*site, f"vocabulary.code_map={file}", "data.accept=[all]"])
        .codes["unknown"]
        == 0
    )


def test_an_icd9_model_keeps_its_precision_on_icd10(decoder, tmp_path):
    planted = decoder.parent / "catchfm-planted"
    events = load_events(DataConfig(source="meds", path=str(planted / "meds"), cache=str(planted / "cache")))
    site = write_as_icd10(events, tmp_path / "icd10")
    (site / "metadata" / "subject_splits.parquet").write_bytes(events.splits_file.read_bytes())
    settings = {"data.path": site, "cohort.labels": planted / "labels.parquet"}
    recoded = catchfm.load(decoder).evaluate(settings, out=tmp_path / "out")
    assert recoded.metrics["codes"]["unknown"] == 0
    before, after = (run.metrics["held_out"]["auprc"]["value"] for run in (catchfm.load(decoder), recoded))
    assert after >= 0.9 * before > 0.7


def test_a_model_of_icd9_claims_scores_mimic(public_data, tmp_path):
    claims = {
        "data.source": "synpuf",
        "data.end": "2010-12-31",
        "data.path": public_data / "synpuf-inpatient" / "sample_01",
    }
    cohort = {"cohort.task": "heart_attack", "cohort.gap_months": 0, "cohort.min_history_months": 0}
    rest = {"data.cache": tmp_path / "cache", "out": tmp_path / "run", "model.rounds": 5, "evaluation.resamples": 0}
    run = catchfm.run("lightgbm", claims | cohort | rest)
    ranking = run.score(
        settings={"data.source": "mimic", "data.path": public_data / "mimic-iv-demo", "data.accept": ["cover"]}
    )
    assert len(ranking.table) > 50
    assert ranking.codes["unknown"] < 0.15 * ranking.codes["events"]
