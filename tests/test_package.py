import ast
import configparser
import re
import shutil
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
OUTER = "configs", "data_recipes", "plugins", "tools"
# Each may import only those before it.
LAYERS = (
    *("errors", "base", "sources", "cohort", "data", "metrics", "training", "evaluation", "report", "config", "runs"),
    *("pipeline", "explain", "scoring", "transfer", "studies", "testing", "plugins", "api", "cli", "tools", "__main__"),
)


def sources(folder):
    return [file for file in folder.rglob("*") if file.is_file() and "__pycache__" not in file.parts]


def modules():
    """Each source file, by the name under which it installs."""
    files = (file for name in ("catchfm", *OUTER) for file in (ROOT / name).rglob("*.py"))
    dotted = {".".join(file.relative_to(ROOT).with_suffix("").parts): file for file in files}
    return {f"catchfm.{name.removeprefix('catchfm.')}".removesuffix(".__init__"): file for name, file in dotted.items()}


def imported(file):
    nodes = list(ast.walk(ast.parse(file.read_text())))
    named = [f"{node.module}.{name.name}" for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names]
    return named + [name.name for node in nodes if isinstance(node, ast.Import) for name in node.names]


def imports(file):
    return {name.split(".")[1] for name in imported(file) if name.startswith("catchfm.")}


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
    for module, file in modules().items():
        if module in ("catchfm", "catchfm.configs", "catchfm.data_recipes"):
            continue
        own = LAYERS.index(module.split(".")[1])
        also = {"__version__", "tools"} if module == "catchfm.cli" else {"__version__"}  # it finds its commands there
        assert imports(file) <= {*LAYERS[: own + 1], *also}, module
    assert {file.stem for file in (ROOT / "catchfm").glob("[!_]*.py")} == {"api", "cli", "config", "errors", "pipeline"}
    assert [file for file in (ROOT / "catchfm").rglob("*.py") if "plugins" in imports(file)] == []


def test_no_module_imports_itself_through_others():
    files = modules()
    graph = {
        module: {name if name in files else name.rpartition(".")[0] for name in imported(file)} - {"catchfm"}
        for module, file in files.items()
    }
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("catchfm.pipeline") < order.index("catchfm.api") < order.index("catchfm.cli")


def test_every_imported_library_is_declared():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    extras = [lines for name, lines in setup["options.extras_require"].items() if name != "dev"]
    declared = set(re.findall(r"^[\w-]+", "\n".join([setup["options"]["install_requires"], *extras]), re.MULTILINE))
    providers = packages_distributions() | {"faiss": ["faiss-cpu"], "tokenizers": ["transformers"]}
    for module, file in modules().items():
        own = {"catchfm", *sys.stdlib_module_names, *["pytest"] * module.startswith("catchfm.testing")}
        for library in {name.split(".")[0] for name in imported(file)} - own:
            assert declared & {name.lower().replace("_", "-") for name in providers.get(library, [library])}, module
