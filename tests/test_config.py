from dataclasses import asdict

import pytest
from omegaconf import OmegaConf

from catchfm.base import recipes
from catchfm.config import load_config, portable
from catchfm.errors import UserError


def written(tmp_path, content, name="mine.yaml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(tmp_path / name)


@pytest.mark.parametrize("name", recipes.shipped("config"))
def test_every_shipped_config_loads_and_so_does_its_resolved_copy(name, tmp_path):
    config = load_config(name)
    assert load_config(written(tmp_path, OmegaConf.to_yaml(asdict(config)))) == config


def test_later_layers_win(tmp_path):
    written(tmp_path, "base: fm_70m\ntrain: {epochs: 7, batch_size: 3}", "team.yaml")
    file = written(tmp_path, "base: team.yaml\ntrain: {epochs: 9}\ncohort: {design: matched, controls_per_case: 2}")
    config = load_config(file, ["train.batch_size=5", "seed=4"])
    assert (config.model["width"], config.train.epochs, config.train.batch_size) == (512, 9, 5)
    assert (config.cohort.sampling, config.cohort.controls_per_case) == ("matched", 2)
    assert config.data.seed == config.cohort.seed == 4


def test_another_model_does_not_inherit_the_files_training_settings():
    config, alone = load_config("demo", ["model.name=lumic"]), load_config("lumic")
    assert (config.model, config.train) == (alone.model, alone.train)
    assert config.data.patients == load_config("demo").data.patients


def test_the_same_command_has_the_same_folder_and_another_has_another():
    outs = [load_config("lumic", overrides).out for overrides in ([], ["seed=1"], ["seed=1"], ["seed=2"])]
    assert outs[0] == "runs/lumic"
    assert outs[1] == outs[2] != outs[3]
    assert load_config("lumic", ["seed=1", "trainer.devices=2", "train.micro_batch_size=1"]).out == outs[1]


def test_recorded_paths_hold_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recorded = portable(load_config("lumic", ["data.source=table", "data.path=a.csv", "cohort.task=mine.yaml"]))
    assert (recorded["data"]["source"], recorded["data"]["path"]) == ("table", str(tmp_path / "a.csv"))
    assert (recorded["data"]["cache"], recorded["cohort"]["task"]) == (
        f"{tmp_path}/runs/cache",
        f"{tmp_path}/mine.yaml",
    )


@pytest.mark.parametrize("text", ["007", "1e3", "a: [b", "${oc.env:HOME}", "資料 'x'=y", "no", "a\\b"])
def test_text_stays_as_typed(text, tmp_path):
    config = load_config("lumic", [f"data.path={text}"])
    assert config.data.path == text
    assert load_config(written(tmp_path, OmegaConf.to_yaml(asdict(config)))).data.path == text


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffmodel:\r\n  name: lumic\r\n\r\ncohort:\r\n  task: liver\r\ndata:\r\n  end: 2012-12-31\r\ntrain:\r\n",
        "# My run\n---\nmodel.name: lumic\ncohort.task: liver\ndata.end: '2012-12-31'",
        "Model: {Name: LUMIC}\nCOHORT: {Task: liver}\nData: {End: 2012-12-31}",
    ],
)
def test_a_file_as_people_save_it(content, tmp_path):
    expected = load_config("lumic", ["cohort.task=liver", "data.end=2012-12-31", "out=runs/mine"])
    assert load_config(written(tmp_path, content)) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("cohort.gap_month=6", "Did you mean 'cohort.gap_months'"),
        ("gap_months=6", "Did you mean 'cohort.gap_months'"),
        ("model.widht=6", "Did you mean 'model.width'"),
        ("model.name=lumik", "Did you mean 'lumic'"),
        ("model.readout=EOS2", "Did you mean 'eos'"),
        ("model.width=100", "multiple of 8 times heads"),
        ("train.batch_size=many", "train.batch_size has a wrong value"),
        ("train.batch_size=0", "batch_size must be at least 1"),
        ("data.memory_gb=-1", "memory_gb must be at least"),
        ("cohort.confirm=second", "Did you mean 'second_code'"),
        ("train=5", "train is a section"),
        ("liver", "KEY=VALUE"),
    ],
)
def test_a_mistake_is_named(override, message):
    with pytest.raises(UserError, match=message):
        load_config("fm_tiny", [override])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nseed: 2", "duplicate key"),
        ("model:\n\tname: fm", "line 2"),
        ("- a", "keys and values"),
        ("base: mine.yaml", "its own base"),
        ("seed: 1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_broken_file_is_named(content, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_config(written(tmp_path, content))


@pytest.mark.parametrize(
    "text", ["2012/12/31", "31.12.2012", "12/31/2012", "31 Dec 2012", "December 31, 2012", "20121231"]
)
def test_a_date_as_people_type_it(text):
    assert load_config("lumic", [f"data.end={text}"]).data.end == "2012-12-31"


def test_a_date_that_could_be_two_is_refused():
    with pytest.raises(UserError, match="either of two"):
        load_config("lumic", ["data.end=04/03/2010"])
