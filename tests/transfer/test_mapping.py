import pytest

from catchfm.data.mapping import shards as mapping
from catchfm.data.mapping.crosswalks import diagnosis_gems
from catchfm.data.mapping.shards import with_mapping
from catchfm.data.vocabulary import Vocabulary
from catchfm.errors import UserError
from tests.transfer.records import fitted, records, seen, shards_of

NINTH = [["ICD9CM/162.9 ICD9CM/250.00 ICD9CM/401.9 ICD9CM/786.2 ATC/A", "ICD9CM/401.9 ICD9CM/401.1"]]


@pytest.fixture
def model(tmp_path):
    return fitted(shards_of(tmp_path, NINTH))


def mapped(folder, patients, vocabulary=None, text=None, encoding="utf-8"):
    if text is not None:
        (folder / "map.csv").write_bytes(text.encode(encoding))
    return with_mapping(shards_of(folder, patients), vocabulary, None if text is None else str(folder / "map.csv"))


@pytest.mark.parametrize(
    ("code", "known", "expected"),
    [
        ("ICD10CM/I10", {"401.1": 1, "401.9": 5}, "401.9"),
        ("ICD10CM/I10", {"401.1": 5, "401.9": 1}, "401.1"),
        ("ICD10CM/E11.65", {"250.02": 9, "250.80": 1}, "250.80"),  # the direct map beats the reversed one
        ("ICD10CM/E11.65", {"250.02": 9}, "250.02"),
        ("ICD10CM/M54.50", {"724.2": 1}, "724.2"),  # split from M54.5 in 2021
        ("ICD10CM/N18.9", {"585": 1}, "585"),  # 585 had no fourth digit before 2005
        ("ICD10CM/C34.90", {"155.0": 1}, None),
        ("ICD10CM/U07.1", {"486": 1}, None),
    ],
)
def test_the_choice_among_a_crosswalks_targets(code, known, expected):
    counts = {f"ICD9CM/{value}": count for value, count in known.items()}
    assert diagnosis_gems().best(code, counts) == (expected and f"ICD9CM/{expected}")


def test_icd10_records_read_as_the_same_icd9_records_do(tmp_path, model):
    tenth = [["ICD10CM/R05 ICD10CM/I10 ATC/A", "ICD10CM/C34.90 ICD10CM/E11.9"], ["ICD10CM/Z87.891 ICD10CM/K21.9"]]
    ninth = [["ICD9CM/786.2 ICD9CM/401.9 ATC/A", "ICD9CM/162.9 ICD9CM/250.00"], ["ICD9CM/V15.82 ICD9CM/530.81"]]
    assert seen(mapped(tmp_path, tenth, model), model) == seen(shards_of(tmp_path, ninth), model)


def test_a_mapped_visit_is_sorted_as_in_training(tmp_path):
    model = fitted(shards_of(tmp_path, [["ICD9CM/382.9 ICD9CM/305.1 ICD9CM/250.00 ICD9CM/280.9"]]))
    shards = mapped(tmp_path, [["ICD10CM/D50.9 ICD10CM/E11.9", "ICD10CM/H66.90 ICD9CM/305.1 ICD10CM/D50.9"]], model)
    assert [code[7:] for code in seen(shards, model)] == ["250.00", "280.9", "280.9", "305.1", "382.9"]
    assert records(shards, model).key != records(shards_of(tmp_path, NINTH), model).key


def test_an_icd10_model_reads_icd9(tmp_path):
    model = fitted(shards_of(tmp_path, [["ICD10CM/I10 ICD10CM/C34.90"]]))
    assert seen(mapped(tmp_path, [["ICD9CM/401.1 ICD9CM/162.9"]], model), model) == ["ICD10CM/C34.90", "ICD10CM/I10"]


@pytest.mark.parametrize("codes", ["ICD9CM/162.9 ICD9CM/486", "ICD10CM/I10 ICD10CM/R05", "SNOMED/1 SNOMED/2"])
def test_one_system_loads_no_table(tmp_path, monkeypatch, codes):
    monkeypatch.setattr(mapping, "diagnosis_gems", None)
    shards = mapped(tmp_path, [codes.split()[:1], [codes]])
    model = fitted(shards, [0])
    assert records(shards, model).order is None
    assert seen(shards, model).count("UNKNOWN") == 1


def test_data_that_spans_both_revisions_is_one_vocabulary(tmp_path):
    shards = mapped(tmp_path, [["ICD9CM/401.1", "ICD10CM/I10 ICD10CM/R05 ICD10CM/U07.1", "ICD10CM/I10"]])
    model = fitted(shards)
    assert model.counts == {"UNKNOWN": 0, "ICD9CM/401.1": 3, "ICD9CM/786.2": 1, "ICD10CM/U07.1": 1}
    assert model.table["description"][model.codes.index("ICD9CM/786.2")].as_py() == "Cough"
    assert fitted(shards, min_count=3).codes == ["UNKNOWN", "ICD9CM/401.1"]


def test_other_patients_never_change_what_is_fitted(tmp_path):
    training = [["ICD10CM/I10 ICD10CM/R05"] * 10 + ["ICD9CM/401.9"]]
    alone, beside = (fitted(mapped(tmp_path, training + rest), [0]) for rest in ([], NINTH * 20))
    assert alone.table.equals(beside.table, check_metadata=True)
    assert alone.codes == ["UNKNOWN", "ICD10CM/I10", "ICD10CM/R05"]


def test_a_saved_model_reads_codes_as_it_did_in_training(tmp_path):
    patients = [["ICD9CM/401.1 ICD10CM/I10 LOCAL/cough", "ICD10CM/R05"], ["LOCAL/htn ICD10CM/J06.9"]]
    text = "code,target\nLOCAL/cough,ICD9CM/786.2\nLOCAL/htn,ICD9CM/401.1\nLOCAL/rare,ICD9CM/486\n"
    shards = mapped(tmp_path, patients, None, text)
    fitted(shards, [0]).save(tmp_path / "vocabulary.parquet")
    model, in_training = Vocabulary.load(tmp_path / "vocabulary.parquet"), seen(shards, fitted(shards, [0]))
    assert in_training.count("ICD9CM/401.1") == 3
    assert seen(mapped(tmp_path, patients, model), model) == in_training
    assert seen(mapped(tmp_path, patients, model, text), model) == in_training
    assert shards.checksum != mapped(tmp_path, patients).checksum == shards_of(tmp_path, patients).checksum


def test_a_growing_vocabulary_keeps_its_revision_and_its_ids(tmp_path, model):
    grown = fitted(mapped(tmp_path, [["ICD10CM/I10 ICD10CM/J18.9"] * 200], model), start=model)
    assert grown.codes == [*model.codes, "ICD9CM/486"]


def test_reviewed_rows_add_override_and_refuse(tmp_path, model):
    text = "code,target\nICD10CM/I10,ICD9CM/401.1\nICD10CM/R05,\nSNOMED/7,ICD9CM/162.9\nICD9CM/250.00,ATC/A\n"
    shards = mapped(tmp_path, [["ICD10CM/I10", "ICD10CM/R05", "SNOMED/7 SNOMED/8", "ICD9CM/250.00"]], model, text)
    assert seen(shards, model) == ["ICD9CM/401.1", "UNKNOWN", "ICD9CM/162.9", "ATC/A"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("\ufeffCode;Note;Target\r\nICD10CM/I10;0,5;ICD9CM/401.1\r\n;;\r\n", "utf-8"),
        ("Reviewed map\n\ntarget\tcode\n icd9cm/4011 \ticd10cm/i10\n\n", "utf-8"),
        ('code,description,target\nICD10CM/I10,"Ménière,\nsic",ICD9CM/401.1\nICD10CM/I10,,ICD9CM/401.1', "cp1252"),
    ],
)
def test_a_map_as_spreadsheets_save_it(tmp_path, model, text, encoding):
    assert seen(mapped(tmp_path, [["ICD10CM/I10"]], model, text, encoding), model) == ["ICD9CM/401.1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("code,to\nICD10CM/I10,ICD9CM/401.1", "columns code and target"),
        ("", "columns code and target"),
        ("code,target\nICD10CM/I10,401.1", "Line 2 .* SYSTEM/code"),
        ("code,target\n\nICD10CM/I10,ICD9CM/486", "Line 3 .* does not know"),
        ("code,target\nICD10CM/I10,ICD9CM/401.1\nICD10CM/I10,", "Line 3 .* second target"),
        ("code,target\n,ICD9CM/401.1", "no code"),
        ("code,target\nI10,ICD9CM/401.1", "no system"),
    ],
)
def test_a_wrong_map_is_refused(tmp_path, model, text, message):
    with pytest.raises(UserError, match=message):
        mapped(tmp_path, NINTH, model, text)


def test_a_code_can_be_left_out(tmp_path):
    shards = mapped(tmp_path, [["ICD9CM/486 ICD9CM/460"]], None, "code,target\nICD9CM/460,leave out\n")
    assert fitted(shards).codes == ["UNKNOWN", "ICD9CM/486"]
    assert seen(shards, fitted(shards)) == ["ICD9CM/486"]


def test_a_saved_vocabulary_matches_codes_that_are_now_spelt_otherwise(tmp_path):
    vocabulary = fitted(shards_of(tmp_path, [["NDC/0002-1433-80", "SCT/254637007", "ICD10CM/C34.90"]]), min_count=1)
    now = shards_of(tmp_path, [["NDC/00002143380", "SNOMED/254637007", "FAMILY/ICD10CM/C34.90"]])
    assert seen(with_mapping(now, vocabulary, None), vocabulary) == ["NDC/0002-1433-80", "SCT/254637007", "UNKNOWN"]
