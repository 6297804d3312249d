import math
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.errors import UserError
from catchfm.sources import partitioning
from catchfm.sources.results import read_result
from catchfm.sources.units import spell_unit
from tests.sources.reading import about, converted, dropped, table_of, valued


def lab_file(*cells, header="value"):
    """One patient's result on each day."""
    days = np.datetime64("2020-01-01") + np.arange(len(cells))
    lines = [f"{number};{day};LOINC/777-3;{cell}" for number, (day, cell) in enumerate(zip(days, cells, strict=True))]
    return {"labs.csv": "\n".join([f"subject_id;time;code;{header}", *lines])}


def column(events, name):
    return table_of(events).sort_by("time")[name].to_pylist()


@pytest.mark.parametrize(
    ("written", "number", "unit"),
    [
        ("<5", 5, ""),
        ("> 100", 100, ""),
        ("<=0.1", 0.1, ""),
        ("≥ 60 mL/min/1.73 m2", 60, "mL/min/1.73m2"),
        ("-5,25", -5.25, ""),
        ("1.234,5", 1234.5, ""),
        ("1,234,567.5", 1234567.5, ""),
        ("12 500", 12500, ""),
        ("1'250.5", 1250.5, ""),
        ("1,5E-3", 0.0015, ""),
        ("1.2 x10^3", 1200, ""),
        (".5", 0.5, ""),
        ("5.4mmol/l", 5.4, "mmol/L"),
        ("250 x10⁹/L", 250, "10^9/L"),
        ("7.1 %", 7.1, "%"),
        ("17.2 g/dl (H)", 17.2, "g/dL"),
        ("3.1 L", 3.1, ""),
        ("17 H", 17, ""),
    ],
)
def test_numbers(written, number, unit):
    assert read_result(written)[:3] == (pytest.approx(number), unit, "")


def test_a_bound_ranks_beyond_its_number():
    assert read_result("<5").number < read_result("<=5").number == 5 < read_result(">5").number


@pytest.mark.parametrize("written", ["2+", "120/80", "1:160", "3-5", "2b", "01.02.2020", "3 tubes clotted", "e5"])
def test_what_only_starts_like_a_number_is_a_category(written):
    assert read_result(written).category == written


@pytest.mark.parametrize(
    "spellings",
    [("mg/dL", "MG/DL", "mg / dl"), ("ug/L", "µg/l", "mcg/L"), ("10^3/uL", "K/uL", "10*3/uL", "x10E3/µL"),
     ("mmHg", "mm[Hg]", "mm Hg"), ("kg/m2", "kg/m²", "KG/M^2"), ("IU/L", "[IU]/L")],
)  # fmt: skip
def test_a_unit_has_one_spelling(spellings):
    assert set(map(spell_unit, spellings)) == {spellings[0]}


@pytest.mark.parametrize(
    ("cells", "decimal", "numbers"),
    [
        (["1,234", "5,5", "2.500"], None, [1.234, 5.5, 2500]),
        (["1,234", "5.5", "2.500"], None, [1234, 5.5, 2.5]),
        (["1,234", "0,250"], None, [1.234, 0.25]),
        (["1.020", "7"], None, [1.02, 7]),
        (["5,5", "6.5", "1.020"], None, [5.5, 6.5, 1.02]),
        (["1,234", "900"], "point", [1234, 900]),
        (["1,234", "900"], "comma", [1.234, 900]),
        (["1.234", "2.5"], "comma", [1.234, 2.5]),
    ],
)
def test_the_column_decides_its_decimal_mark(tmp_path, cells, decimal, numbers):
    events = converted(tmp_path, "table", lab_file(*cells), decimal=decimal)
    assert column(events, "numeric_value") == pytest.approx(numbers)


@pytest.mark.parametrize("cells", [["1,234", "900"], ["1,234", "5,5", "5.5"], ["5,5", *["1.020"] * 30]])
def test_a_column_that_leaves_its_mark_open_is_refused(tmp_path, cells):
    with pytest.raises(UserError, match=r"data\.decimal=comma"):
        converted(tmp_path, "table", lab_file(*cells))


def test_every_result_is_kept_or_counted(tmp_path):
    cells = ["pos", "Positive", "POS", *["Straw"] * 5, "call Ann Lee", "note " * 20, "inf", "1e99", "--", *["7"] * 200]
    events = converted(tmp_path, "table", lab_file(*cells, header="Result"))
    assert column(events, "text_value")[:13] == [*["positive"] * 3, *["straw"] * 5, *[None] * 5]
    assert column(events, "numeric_value") == [None] * 13 + [7] * 200
    assert dropped(events, "table values") == {
        "infinite": 2,
        "of free text": 1,
        "of free text or too rare": 1,
        "that say nothing": 1,
    }


def test_a_table_with_no_values_has_no_columns_for_them(tmp_path):
    for events in (
        converted(tmp_path, "table", lab_file("", "NA")),
        converted(tmp_path, "table", lab_file("5", "pos"), values=False),
        converted(tmp_path, "table", lab_file("5", "pos"), columns={"numeric_value": None}),
    ):
        assert table_of(events).column_names == ["subject_id", "time", "code"]


def test_results_at_one_time_count_once_each_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "BATCH_ROWS", 4)
    cells = ["5;mg/dl;", "5.0;MG/DL;", "5 mmol/l;mg/dl;", "6;mg/dL;", ";;neg", ";mg/dl;NEGATIVE", ";;pos", ";;"]
    lines = [f"{patient};2020-01-01;LAB/a;{cell}" for patient in (1, 2, 3) for cell in cells]
    tables = []
    for seed in range(3):
        random.Random(seed).shuffle(lines)
        files = {f"{n}.csv": "subject_id;time;code;valuenum;valueuom;value\n" + line for n, line in enumerate(lines)}
        events = converted(tmp_path, "table", files)
        tables.append(table_of(events))
    assert tables[0].equals(tables[1])
    assert tables[0].equals(tables[2])
    results = ["", " 5 mg/dL", " 5 mmol/L", " 6 mg/dL", " negative", " positive"]
    assert sorted(valued(events)["2"]) == [f"2020-01-01 LAB/a{result}" for result in results]
    assert table_of(converted(tmp_path, "meds", events.path)).equals(tables[-1])


def test_meds_shards_with_different_columns_give_files_with_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "BATCH_ROWS", 2)
    (tmp_path / "meds/data").mkdir(parents=True)
    shards = [
        {},
        {"numeric_value": [math.inf, 1.5, None], "unit_of_measure": ["g/dl"] * 3},
        {"numeric_value": pa.nulls(3), "text_value": ["<2,5", "POS", None]},
    ]
    days = pa.array(np.datetime64("2020-01-01", "us") + np.arange(3).astype("m8[D]"))
    for first, values in enumerate(shards):
        columns = {"subject_id": [10 * first + n for n in range(3)], "time": days, "code": ["LAB/1"] * 3}
        pq.write_table(pa.table(columns | values), tmp_path / f"meds/data/{first}.parquet")
    events = converted(tmp_path, "meds", tmp_path / "meds")
    assert len(events.files) > 1
    found = {patient: line.partition("LAB/1")[2] for patient, [line] in valued(events).items()}
    assert {patient: text for patient, text in found.items() if text} == {
        "11": " 1.5 g/dL",
        "20": " 2.5",
        "21": " positive",
    }
    assert dropped(events, "data values") == {"infinite": 1}


def test_a_recipe_with_a_column_for_each_test(tmp_path):
    recipe = tmp_path / "wide.yaml"
    recipe.write_text(
        """
        tables:
          panels:
            {files: panels, text: [id], dates: [day], subject_id: id, time: day, codes: [
              {code: "'LOINC/718-7'", numeric_value: hb, unit: "'g/dl'"}, {code: "'LOINC/2106-3'", text_value: hcg}]}
        """
    )
    events = converted(tmp_path, recipe, {"panels.csv": "id,day,hb,hcg\n1,2020-01-01,13.5,\n1,2020-01-02,,neg\n"})
    assert valued(events) == {"1": ["2020-01-01 LOINC/718-7 13.5 g/dL", "2020-01-02 LOINC/2106-3 negative"]}


_OMOP = {
    "person.csv": "person_id,gender_concept_id,year_of_birth\n1,8507,1950\n",
    "condition_occurrence.csv": "person_id,condition_concept_id,condition_start_date\n1,7,2019-01-01\n",
}
# operator, number, concept, unit concept, the source's unit and its value
_MEASURED = ["4171756,5,,8840,mmol/l,<5", "0,6.5,0,0,mmol/l,6.5", ",,9191,,,POS", ",,0,,,trace", ",7,,123,,"]


@pytest.mark.parametrize("version", ["header", "5.2", "5.3", "5.4"])
def test_omop_measurements(tmp_path, version):
    lines = []
    for day, cells in enumerate(_MEASURED, 1):
        *value, unit, source = cells.split(",")
        opening = [str(day), "1", "300", f"2020-01-0{day}", ""]
        layouts = {
            "header": [*opening[1:4], *value, unit, source],
            "5.2": [*opening, "1", *value, "", "", "", "", "x", "0", unit, source],
            "5.3": [*opening, "", "1", *value, "", "", "", "", "", "x", "0", unit, source],
            "5.4": [*opening, "", "1", *value, "", "", "", "", "", "x", "0", unit, "0", source, "", ""],
        }
        lines.append(",".join(layouts[version]))
    header = (
        "person_id,measurement_concept_id,measurement_date,operator_concept_id,value_as_number,value_as_concept_id,"
        "unit_concept_id,unit_source_value,value_source_value\n"
    )
    events = converted(tmp_path, "omop", _OMOP | {"measurement.csv": header * (version == "header") + "\n".join(lines)})
    results = [line.partition("OMOP/300 ")[2] for line in valued(events)["1"][-5:]]
    assert results == ["5 mg/dL", "6.5 mmol/L", "positive", "trace", "7 OMOP/123"]
    assert table_of(events)["numeric_value"][-5].as_py() < 5


def test_omop_observations_with_no_header(tmp_path):
    concepts = "concept_id,concept_name,domain_id,vocabulary_id,concept_code\n8,Ex-smoker,Meas Value,LOINC,LA1\n"
    rows = "1,1,400,2020-01-01,,1,30,,,,0,,,,x,0,years,\n2,1,401,2020-01-02,,1,,,8,,0,,,,x,0,,\n"
    events = converted(tmp_path, "omop", _OMOP | {"concept.csv": concepts, "observation.csv": rows})
    assert valued(events)["1"][-2:] == ["2020-01-01 OMOP/400 30 years", "2020-01-02 OMOP/401 ex-smoker"]


def test_omop_causes_of_death_that_stop_are_no_broken_feed(tmp_path):
    days = np.arange("2015-01-01", "2020-01-01", dtype="M8[D]")
    conditions = "".join(f"{n},7,{day}\n" for day in days for n in range(5))
    deaths = "".join(f"{100 + n},{day},I21.9\n" for n, day in enumerate(days[:900]))
    files = _OMOP | {"death.csv": "person_id,death_date,cause_source_value\n" + deaths}
    files["condition_occurrence.csv"] += conditions
    events = converted(tmp_path, "omop", files)
    assert events.info["breaks"] == []
    assert about(events, "ICD10CM/I21.9")["modality"] == "diagnosis"


def test_mimic_labs_are_dated_when_stored(tmp_path):
    files = {
        "patients.csv": "subject_id,gender,anchor_age,anchor_year,dod\n1,F,50,2150,\n",
        "prescriptions.csv": "subject_id,drug,ndc,starttime\n1,x,0,2150-01-01\n",
        "d_labitems.csv": "itemid,label,fluid\n51265,Platelet Count,Blood\n",
        "labevents.csv": "subject_id,itemid,charttime,storetime,value,valuenum,valueuom\n"
        "1,51265,2150-01-01,2150-01-02,___,512,K/uL\n1,51492,2150-01-03,,NEG,,mg/dL\n",
        "omr.csv": "subject_id,chartdate,result_name,result_value\n"
        "1,2150-01-04,Blood Pressure,120/80\n1,2150-01-05,Weight (Lbs),150\n",
    }
    events = converted(tmp_path, "mimic", files)
    assert valued(events)["1"][3:] == [
        "2150-01-02 LAB/51265 512 10^3/uL",
        "2150-01-03 LAB/51492 negative",
        "2150-01-04 OMR/Diastolic Blood Pressure 80 mmHg",
        "2150-01-04 OMR/Systolic Blood Pressure 120 mmHg",
        "2150-01-05 OMR/Weight 150 lb",
    ]
    assert about(events, "LAB/51265")["description"] == "Platelet Count, Blood"
    assert len(table_of(converted(tmp_path, "mimic", files, values=False))) == 3


def test_ehrshot(tmp_path):
    files = {
        "person_id_map.csv": "omop_person_id,split\n1,train\n",
        "ehrshot.csv": "patient_id,start,code,value,unit,omop_table\n"
        "1,2020-01-01,LOINC/777-3,210.0,K/uL,measurement\n1,2020-01-02,LOINC/72166-2,Never,,observation\n",
    }
    assert valued(converted(tmp_path, "ehrshot", files)) == {
        "1": ["2020-01-01 LOINC/777-3 210 10^3/uL", "2020-01-02 LOINC/72166-2 never"]
    }


def test_a_cell_of_two_bare_codes_takes_the_recipes_system(tmp_path):
    recipe = tmp_path / "own.yaml"
    recipe.write_text("{extends: table, system: ICD9CM}")
    events = converted(tmp_path, recipe, {"a.csv": "subject_id,time,code\n1,2010-01-01,401.9/162.9\n"})
    assert sorted(valued(events)["1"]) == ["2010-01-01 ICD9CM/162.9", "2010-01-01 ICD9CM/401.9"]


def test_repeats_that_were_kept_on_purpose_are_read_back(tmp_path):
    files = {"a.csv": "subject_id,time,code,value\n" + "1,2020-01-01,LAB/a,5\n" * 2}
    events = converted(tmp_path, "table", files, distinct=False)
    assert valued(converted(tmp_path, "meds", events.path)) == {"1": ["2020-01-01 LAB/a 5"] * 2}
