from functools import cache
from pathlib import Path

import pytest

from catchfm.base import recipes
from catchfm.sources.tables import formats
from tests.sources.reading import about, converted, dropped, listed, write

KEY = {"FEE_YM": "200903", "APPL_TYPE": "1", "HOSP_ID": "H1", "APPL_DATE": "20090405", "CASE_TYPE": "1"}
PERSON = {"ID": "a" * 32, "ID_BIRTHDAY": "195003", "ID_SEX": "F"}
SIX = "fee_ym,appl_type,hosp_id,appl_date,case_type,seq_no"


@cache
def layouts():
    return recipes.read("source", "nhird")["layouts"]


def record(table, length, **values):
    """Unused bytes are Big5, and SEQ_NO is 1 unless given."""
    line = bytearray(("癌".encode("cp950") * length)[:length])
    for name, (first, last) in layouts()[table][length].items():
        line[first - 1 : last] = (
            (KEY | PERSON | {"SEQ_NO": "000001"} | values).get(name, "").ljust(last - first + 1).encode()
        )
    return bytes(line) + b"\r\n"


def spell(joined, left="", new=False):
    middle = f"01{joined}" if new else f"1{joined}{'1' if left else ' '}"
    return f"{PERSON['ID']:<71}195003  F{'':8}{middle}{left:8}\n"


def test_fixed_width_tables_join_and_are_dated_when_known(tmp_path):
    visit = {"FUNC_DATE": "20090302", "ACODE_ICD9_1": "4659", "ACODE_ICD9_2": "V1011", "ICD_OP_CODE": "155"}
    stay = {"IN_DATE": "20090501", "ICD9CM_CODE": "5771"}
    files = {
        "ID_study/ID2005.DAT": spell("19950301") + spell("20020101"),
        "ID_study/ID2010.DAT": spell("20020101", "20051231", new=True) + spell("20080101", new=True),
        "ID_study/CD/1999/x.DAT": record("CD", 299, FEE_YM="199901", FUNC_DATE="19990105", ACODE_ICD9_1="A101"),
        "ID_study/R201_CD2009.DAT": record("CD", 300, **visit) + record("CD", 300, APPL_TYPE="2", **visit),
        "ID_study/OO2009.DAT": record("OO", 124, SEQ_NO="1", ORDER_TYPE="4", DRUG_NO="A034159345")
        + record("OO", 124, ORDER_TYPE="2", DRUG_NO="32018C")
        + record("OO", 124, HOSP_ID="H2", DRUG_NO="32018C"),
        "ID_study/DD2009.DAT": record("DD", 494, APPL_END_DATE="20090630", TRAN_CODE="2", **stay)
        + record("DD", 494, SEQ_NO="2", OUT_DATE="20090720", TRAN_CODE="4", ICD9CM_CODE_4="1570", **stay),
        "ID_study/DO2009.DAT": record("DO", 104, SEQ_NO="2", ORDER_CODE="33070B"),
        "ID_study/GD2009.DAT": record("GD", 268, FUNC_DATE="20090102", DRUG_DATE="20090310"),
        "ID_study/GO2009.DAT": record("GO", 104, DRUG_NO="B000000100"),
        "ID_study/HV2009.DAT": record("HV", 317, APPL_DATE="20090710", DISE_CODE="1570"),
    }
    atc = write(tmp_path, {"atc.csv": "藥品代號,ATC代碼\nA034159345,a10ba02\n"}) / "atc.csv"
    events = converted(tmp_path, "nhird", files, atc_table=str(atc))
    assert listed(events)[PERSON["ID"]] == [
        "Gender/F",
        "1950-03-01 MEDS_BIRTH",
        "1995-03-01 COVERAGE/start",
        "1999-01-05 ACODE/A101",
        "2005-12-31 COVERAGE/end",
        "2008-01-01 COVERAGE/start",
        "2009-03-02 ATC/A10BA02",
        "2009-03-02 ICD9CM/465.9",
        "2009-03-02 ICD9CM/V10.11",
        "2009-03-02 ICD9Proc/15.5",
        "2009-03-02 NHIORDER/32018C",
        "2009-03-10 NHIDRUG/B000000100",
        "2009-06-30 ICD9CM/577.1",
        "2009-07-10 REGISTRY/ICD9CM/157.0",
        "2009-07-20 ICD9CM/157.0",
        "2009-07-20 ICD9CM/577.1",
        "2009-07-20 MEDS_DEATH",
        "2009-07-20 NHIORDER/33070B",
    ]
    assert list(dropped(events, "OO rows").values()) == [1]
    assert dropped(events)["repeating a code of the same visit"] == 3
    assert about(events, "REGISTRY/ICD9CM/157.0")["modality"] is None
    assert events.info["outcomes_from"] == "2001-01-01"


@pytest.mark.parametrize("cells_in_a_read", [15, 1000])
def test_hwdc_as_csv_and_sas_turns_to_icd_10_in_2016(tmp_path, monkeypatch, cells_in_a_read):
    monkeypatch.setattr(formats, "_SAS_CELLS", cells_in_a_read)
    monkeypatch.setattr(formats, "BLOCK_ROWS", 1)
    sas = Path(__file__).parent / "data" / "h_nhi_opdte10703_10.sas7bdat"
    files = {
        sas.name: sas.read_bytes(),
        "h_nhi_opdto10703_10.csv": f"{SIX},drug_no\n201803,1,H1,20180405,01,000012,AC34159345\n",
        "h_nhi_opdte10412_10.csv": f"{SIX},id,id_s,func_date,icd9cm_1,icd9cm_2,icd9cm_3\n"
        "201512,1,H1,20160105,01,1,P1,2,20151231,E8490,,\n",
        "h_nhi_ipdte105.csv": f"{SIX},id,in_date,e_bed_day,s_bed_day,icd9cm_1,icd9cm_2,icd9cm_3,icd9cm_4,icd9cm_5,"
        "icd_op_code1\n201601,1,H1,20160205,1,1,P1,20151228,5,2,E8490,,,,,0BB38ZX\n"
        "201609,1,H1,20161005,1,2,P1,20160601,30,0,J189,,,,,\n",
        "h_nhi_enrol107.csv": "id,id_s,id_birth_y,prem_ym,id_status\n"
        "P1,2,1950,201802,1\nP1,2,1950,201803,1\nP1,2,1950,201804,5\n",
    }
    assert listed(converted(tmp_path, "nhird", files)) == {
        "P1": [
            "Gender/F",
            "1950-01-01 MEDS_BIRTH",
            "2015-12-31 ICD9CM/E849.0",
            "2016-01-04 ICD10CM/E84.90",
            "2016-01-04 ICD10PCS/0BB38ZX",
            "2016-09-30 ICD10CM/J18.9",
            "2018-02-01 COVERAGE/start",
            "2018-03-07 ICD10CM/A09.9",
            "2018-03-07 ICD10CM/C34.10",
            "2018-03-07 NHIDRUG/AC34159345",
            "2018-03-31 COVERAGE/end",
            "2018-04-30 MEDS_DEATH",
        ],
        "P2": ["Gender/M", "2018-03-09 ICD10CM/E11.9"],
    }
