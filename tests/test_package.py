import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
OUTER = "configs", "data_recipes", "plugins", "tools"
# Each may import only those before it.
STAGES = "sources", "cohort", "data", "metrics", "evaluation", "training"


def sources(folder):
    return [file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts]


def imports(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    named = [f"{node.module}.{name.name}" for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names]
    named += [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]
    return {name.split(".")[1] for name in named if name.startswith("catchfm.")}


def test_the_wheel_holds_every_source_file_under_one_name(tmp_path):
    for name in ("catchfm", *OUTER):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    expected = {file.relative_to(ROOT).as_posix() for file in sources(ROOT / "catchfm")}
    assert packed == expected | {f"catchfm/{file.relative_to(ROOT)}" for name in OUTER for file in sources(ROOT / name)}


def test_imports_run_one_way_and_the_core_names_no_plugin():
    shared = {"__version__", "database", "errors", "progress", "recipes", "settings", "storage"}
    for position, stage in enumerate(STAGES):
        for file in (ROOT / "catchfm" / stage).rglob("*.py"):
            assert imports(file) <= {*shared, *STAGES[: position + 1]}, file
    assert [file for file in (ROOT / "catchfm").rglob("*.py") if "plugins" in imports(file)] == []
