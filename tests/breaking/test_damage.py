"""Files that were cut short: the cache rebuilds its own, and any other is named in one sentence."""

import shutil

import pytest

import catchfm
from catchfm import UserError, pipeline
from catchfm.config import load_config
from catchfm.runs.prepare import prepare
from tests.breaking.commands import DECODER, TREES, command, kill, results


def cut(file, share=0.5):
    content = file.read_bytes()
    file.write_bytes(content[: int(share * len(content))])
    return content


def test_every_entry_of_the_cache_is_rebuilt(site, tmp_path):
    cache = shutil.copytree(site.folder / "cache", tmp_path / "cache")
    names = "events-*/data/*", "cohort-*/rows.parquet", "shards-*/*.tar", "counts-*/.sizes.json", "lengths-*/*.npy"
    for name in names:
        assert [cut(file) for file in cache.glob(name)]
    command(*site.run(DECODER, tmp_path / "run", f"data.cache={cache}")).succeeded()
    assert results(tmp_path / "run") == results(site.decoder)


def test_a_shard_that_is_cut_during_a_run_is_noticed(site, tmp_path):
    cache = shutil.copytree(site.folder / "cache", tmp_path / "cache")
    data = prepare(load_config(None, [*site.data, f"data.cache={cache}"], with_model=False))
    cut(next(data.shards.path.glob("*.tar")))
    with pytest.raises(UserError, match="cut short"):
        data.shards.read(data.index_rows("train"))


def test_each_file_of_a_checkpoint(site, tmp_path):
    arguments = site.run(DECODER, tmp_path)
    assert command(*arguments, fault=kill, write=".step-000000002").status == -9
    (checkpoint,) = tmp_path.glob("checkpoints/*/step-*")
    for file in checkpoint.iterdir():
        content = cut(file)
        assert f"{checkpoint} is damaged. Delete it" in command(*arguments).refusal()
        file.write_bytes(content)
    shutil.rmtree(checkpoint)
    command(*arguments).succeeded()
    assert results(tmp_path) == results(site.decoder)


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("name", ["trees", "decoder"])
def test_each_file_of_a_model(site, tmp_path, name, share):
    model = shutil.copytree(getattr(site, name) / "model", tmp_path / "model")
    (model / "model_card.md").write_text("Its user may write anything here.")
    for file in set(model.iterdir()) - {model / "model_card.md"}:
        content = cut(file, share)
        with pytest.raises(UserError, match="is damaged"):
            catchfm.load(model).score("last", site.data[:2])
        file.write_bytes(content)


@pytest.mark.parametrize("name", [".catchfm.json", "config.yaml", "metrics.json"])
def test_a_runs_own_records(site, tmp_path, name):
    run = shutil.copytree(site.trees, tmp_path / "run")
    cut(run / name)
    with pytest.raises(UserError, match=f"{name} is (damaged|not valid)"):
        pipeline.run(load_config(None, site.run(TREES, run)[1:]))


@pytest.mark.parametrize("lines", [0, 2])
def test_settings_that_were_cut_at_the_end_of_a_line_are_not_taken_for_the_defaults(site, tmp_path, lines):
    run = shutil.copytree(site.trees, tmp_path / "run")
    (run / "config.yaml").write_bytes(b"".join((run / "config.yaml").read_bytes().splitlines(True)[:lines]))
    with pytest.raises(UserError, match=r"config\.yaml is damaged"):
        catchfm.load(run).score("last")
    with pytest.raises(UserError, match=r"config\.yaml is damaged"):
        pipeline.run(load_config(None, site.run(TREES, run, "seed=1")[1:]))
