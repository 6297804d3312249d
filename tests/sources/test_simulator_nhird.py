import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from catchfm.errors import UserError
from catchfm.sources.config import DataConfig
from catchfm.sources.convert import convert
from catchfm.sources.simulator import population
from catchfm.sources.simulator.config import SimulatorConfig
from catchfm.sources.simulator.nhird import write_nhird

# The codebook's record lengths in 2001, 2005, 2008, 2010 and 2013.
LENGTHS = {
    "ID": [106, 106, 106, 106, 106],
    "CD": [299, 300, 300, 300, 377],
    "OO": [119, 119, 124, 124, 195],
    "DD": [492, 493, 494, 494, 633],
    "DO": [103, 103, 104, 104, 224],
    "GD": [266, 268, 268, 298, 299],
    "GO": [99, 99, 104, 104, 112],
    "HV": [312, 317, 317, 348, 365],
}


def by_source_id(events):
    table = pa.concat_tables(pq.read_table(file, columns=["subject_id", "time", "code"]) for file in events.files)
    table = table.set_column(2, "code", table["code"].cast(pa.string()))
    table = table.join(pq.read_table(events.subject_ids_file), "subject_id").drop_columns("subject_id")
    return table.sort_by([(name, "ascending") for name in ("source_id", "time", "code")])


@pytest.mark.parametrize(
    ("patients", "settings"),
    [
        (400, {"years": 13}),
        (60, {"years": 3, "visit_rate": 20, "world": 1}),  # days with more codes than one claim holds
    ],
)
def test_reading_the_files_back_gives_the_same_events(tmp_path, monkeypatch, patients, settings):
    monkeypatch.setattr(population, "_CHUNK_PATIENTS", 250)
    data = DataConfig(patients=patients, simulator=SimulatorConfig(**settings))
    write_nhird(data, tmp_path / "raw")
    read = convert(DataConfig(source="nhird", path=str(tmp_path / "raw")), tmp_path / "read")
    assert by_source_id(read).equals(by_source_id(convert(data, tmp_path / "direct")))


def test_each_year_has_its_eras_layout(tmp_path):
    write_nhird(DataConfig(patients=400, simulator=SimulatorConfig(years=13, visit_rate=0.3)), tmp_path)

    def lines(table, year):
        return (tmp_path / f"{table}{year}.DAT").read_bytes().splitlines()

    for table, lengths in LENGTHS.items():
        for year, length in zip((2001, 2005, 2008, 2010, 2013), lengths, strict=True):
            assert {len(line) for line in lines(table, year)} == {length}
    assert b"20010101" in {line[89:97] for line in lines("ID", 2008)} & {line[90:98] for line in lines("ID", 2010)}
    keys = [line[:57] for line in lines("CD", 2008)]
    assert len({key[51:] for key in keys}) < len(set(keys)) == len(keys)
    assert {line[:57] for line in lines("OO", 2008)} <= set(keys)


def test_one_patient_with_empty_tables_can_be_written(tmp_path):
    write_nhird(DataConfig(patients=1, simulator=SimulatorConfig(years=1, visit_rate=0.05)), tmp_path)
    assert len((tmp_path / "ID2013.DAT").read_bytes()) == 108
    assert not (tmp_path / "HV2013.DAT").exists()


def test_existing_files_are_never_overwritten(tmp_path):
    (tmp_path / "CD2013.DAT").write_text("real claims")
    with pytest.raises(UserError, match="is in the way"):
        write_nhird(DataConfig(patients=1), tmp_path)
    assert (tmp_path / "CD2013.DAT").read_text() == "real claims"
