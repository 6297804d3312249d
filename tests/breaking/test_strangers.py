"""A folder that someone else made, with its checksums made to fit, is data and nothing more."""

import json
import os
import pickle
import shutil

import duckdb
import pytest
import torch
import yaml

import catchfm
from catchfm import UserError
from catchfm.base import digests, recipes
from catchfm.base.database import connect
from catchfm.config import load_config
from catchfm.data.vocabulary import Vocabulary
from catchfm.training.registry import plugin_class, plugin_modules
from catchfm.training.saved import SavedModel
from tests.breaking.commands import DECODER, command, kill, results


class Trap:
    """Makes a folder when it is unpickled."""

    def __init__(self, sign):
        self.sign = str(sign)

    def __reduce__(self):
        return os.mkdir, (self.sign,)


@pytest.fixture
def sign(tmp_path):
    yield tmp_path / "it ran"
    assert not (tmp_path / "it ran").exists()


@pytest.fixture
def run(site, tmp_path):
    return shutil.copytree(site.trees, tmp_path / "run")


def vouch(model, **changes):
    card = json.loads((model / "model.json").read_bytes())
    checksums = {file.name: digests.checksum(file) for file in model.iterdir() if file.name != "model.json"}
    (model / "model.json").write_text(json.dumps(card | {"checksums": checksums} | changes))


@pytest.mark.parametrize("name", sorted(plugin_modules().keys() - {"demographics", "text_llm"}))
def test_no_plugin_unpickles_its_files(name, run, sign):
    model = run / "model"
    for file in ("trees.txt", "trees.json", "estimator.skops", "weights.safetensors"):
        (model / file).write_bytes(pickle.dumps(Trap(sign), protocol=0))
    vouch(model, plugin=name, config={})
    with pytest.raises(UserError, match="cannot be loaded"):
        SavedModel(model).load()


@pytest.mark.parametrize("name", ["own", "os", "catchfm.plugins.fm", "../own"])
def test_a_plugins_name_is_never_imported(name, run, sign, monkeypatch):
    (run / "own.py").write_text(f"open({str(sign)!r}, 'w')")
    monkeypatch.syspath_prepend(run)
    vouch(run / "model", plugin=name)
    with pytest.raises(UserError, match="Unknown model"):
        SavedModel(run / "model").load()


def test_checksums_name_only_files_inside_the_folder(run):
    outside = {"../config.yaml": digests.checksum(run / "config.yaml")}
    for checksums in (outside, [], {}):
        vouch(run / "model", checksums=checksums)
        with pytest.raises(UserError, match="damaged"):
            SavedModel(run / "model").load()


def test_a_link_in_a_model_does_not_carry_a_private_file_into_its_recalibrated_copy(run, tmp_path):
    (tmp_path / "private").write_text("a secret")
    (run / "model" / "notes.txt").symlink_to(tmp_path / "private")
    command("evaluate", run, "--recalibrate", "--out", tmp_path / "copy").succeeded()
    assert SavedModel(tmp_path / "copy" / "model").load()
    assert not (tmp_path / "copy" / "model" / "notes.txt").exists()


@pytest.mark.parametrize("escape", ["", "\\"])
def test_settings_are_never_python_or_interpolations(run, sign, monkeypatch, escape):
    monkeypatch.setenv("SECRET", "a secret")
    settings = yaml.safe_load((run / "config.yaml").read_bytes())
    settings["data"]["path"] = escape + "${oc.env:SECRET}"
    (run / "config.yaml").write_text(yaml.safe_dump(settings))
    with pytest.raises(UserError, match=r"\{oc.env:SECRET\} does not exist"):
        catchfm.load(run).score("last")
    (run / "config.yaml").write_text(f"data: !!python/object/apply:os.mkdir [{str(sign)!r}]")
    with pytest.raises(UserError, match="not valid"):
        catchfm.load(run).score("last")


@pytest.mark.parametrize("sql", ["COPY (SELECT 1) TO '{}'", "LOAD '{}'", "SET enable_external_access = true"])
def test_a_confined_database_reaches_nothing_outside_its_folder(run, sign, sql):
    refused = pytest.raises(duckdb.Error, match=r"disabled|Cannot (enable|change)")
    with connect(run, 1, confined=True) as database, refused:
        database.execute(sql.format(sign))


def test_a_recipe_that_comes_with_a_run_writes_no_file(site, run, sign):
    smuggled = f"SELECT 'a' AS code); COPY (SELECT 1) TO '{sign}'; SELECT * FROM (SELECT 'a' AS code"
    (run / "recipe.yaml").write_text(yaml.safe_dump(recipes.read("source", "table") | {"dictionary": [smuggled]}))
    settings = yaml.safe_load((run / "config.yaml").read_bytes())
    settings["data"]["source"] = str(run / "recipe.yaml")
    (run / "config.yaml").write_text(yaml.safe_dump(settings))
    with pytest.raises(UserError, match="recipe"):
        catchfm.load(run).score("last", site.table[1:])


def test_a_checkpoint_is_not_unpickled(site, tmp_path, sign):
    arguments = site.run(DECODER, tmp_path / "run")
    assert command(*arguments, fault=kill, write=".step-000000002").status == -9
    (file,) = tmp_path.glob("run/checkpoints/*/step-*/.metadata")
    index, trap = pickle.loads(file.read_bytes()), file.with_name("trap")
    file.write_bytes(pickle.dumps(Trap(sign)))
    assert "is damaged" in command(*arguments).refusal()

    torch.save(Trap(sign), trap)
    rate = next(place for key, place in index.storage_data.items() if key.fqn.endswith(".lr"))
    rate.relative_path, rate.offset, rate.length = trap.name, 0, trap.stat().st_size
    file.write_bytes(pickle.dumps(index))
    command(*arguments).succeeded()
    assert results(tmp_path / "run") == results(site.decoder)


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation", "_attn_implementation_internal"])
def test_a_language_models_architecture_cannot_ask_for_code_from_a_hub(tmp_path, key, monkeypatch):
    from safetensors.numpy import save_file
    from transformers import GPTNeoXConfig, modeling_utils

    monkeypatch.setattr(modeling_utils, "lazy_import_flash_attention", lambda name, **_: pytest.fail(f"fetches {name}"))
    sizes = {
        "vocab_size": 8,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_attention_heads": 1,
        "num_hidden_layers": 1,
    }
    (tmp_path / "config.json").write_text(json.dumps(GPTNeoXConfig(**sizes).to_dict() | {key: "someone/kernel"}))
    save_file({}, tmp_path / "phrases.safetensors")
    model = plugin_class("text_llm")(load_config("text_llm").model_config, Vocabulary.empty())
    with pytest.raises(FileNotFoundError, match="weights"):  # the network has been built by then
        model.load(tmp_path)
