"""The README and the pages of docs/ say what the product does."""

import re
import shlex
import socket
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from catchfm.base import recipes
from catchfm.base.schema import key_types
from catchfm.cli import app_with_tools
from catchfm.config import Config
from catchfm.training.registry import plugin_class, plugin_modules
from tests.docs.reader import ROOT, Reader

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^ *(```|~~~)(.*?)\n(.*?)^ *\1", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return BLOCK.sub("", page.read_text())


def spans(page):
    return re.findall(r"`([^`]+)`", prose(page))


@pytest.fixture
def reader(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A command used the network."))
    yield Reader(monkeypatch, tmp_path_factory.getbasetemp() / "manual-cache")
    for module in tmp_path.glob("site/*.py"):
        sys.modules.pop(module.stem, None)


@each_page
def test_the_blocks_run_in_order(page, reader):
    for _, language, text in BLOCK.findall(page.read_text()):
        print(text)
        reader.follow(language, text)
    assert not reader.unused, "No command uses these files."


@pytest.mark.parametrize(
    ("language", "text", "complaint"),
    [
        ("", "catchfm list", "Mark the block"),
        ("yaml", "seed: 1", "Mark the block"),
        ("bash", "curl example.org", "neither run nor check"),
        ("bash", "catchfm prepare cohort.tsk=lung", "Unknown key"),
        ("bash", "catchfm run --config fm_tiny pretrain.max_steps=many", "wrong value"),
    ],
)
def test_a_wrong_or_unknown_block_fails(language, text, complaint, reader):
    with pytest.raises(BaseException, match=complaint):
        reader.follow(language, text)


@each_page
def test_commands_and_keys_in_the_prose_exist(page):
    commands, keys = get_command(app_with_tools()).commands, key_types(Config)
    for span in spans(page):
        words = shlex.split(span) if span.startswith("catchfm ") else []
        if words:
            options = {option for parameter in commands[words[1]].params for option in parameter.opts}
            assert {word for word in words if word.startswith("--")} <= options, span
        if words[1:2] == ["study"] and words[2:] and not words[2].startswith("--"):
            recipes.locate("study", words[2])
        for key in re.findall(r"(?<![\w./])(?:data|cohort|vocabulary|pretrain|train|evaluation)\.[a-z_]+", span):
            assert key in keys or Path(key).suffix in (".parquet", ".py", ".html"), span


def test_every_key_is_described():
    named = {word for page in PAGES for span in spans(page) for word in re.findall(r"\w+", span)}
    schemas = [Config, *(plugin_class(name).Config for name in plugin_modules())]
    keys = [key for schema in schemas for key in key_types(schema)]
    assert [key for key in keys if key.split(".")[-1] not in named] == []


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
