"""Does what a page of the manual says, in the working folder and in this process, at a small size."""

import re
import shlex
import subprocess
import sys
from itertools import dropwhile
from pathlib import Path

import pytest
from torch.distributed.run import parse_args as parse_torchrun
from typer.main import get_command

import catchfm
from catchfm import config
from catchfm.base.schema import merge, typed
from catchfm.cli import app_with_tools
from tests.docs.stand_ins import provide

ROOT = Path(__file__).parents[2]
SIMULATOR = {"years": 6, "visit_rate": 0.2, "background_codes": 100, "incidence_scale": 6}
DECODER = {"layers": 1, "width": 16, "heads": 1, "context": 32}
STEPS = {"max_steps": 2, "batch_size": 8, "micro_batch_size": 8, "eval_every": 2, "eval_batches": 1}
# Added to a command's arguments.
LESS_WORK = {
    "attribute": ["--people", "5"],
    "few_shot": ["--k", "2", "--replicates", "1", "evaluation.resamples=10"],
    "scaling_laws": ["--stage", "plan"],
    "sparse_features": ["--features", "64", "--steps", "5", "--rows", "200", "--explained", "1"],
    "study": [
        *("cohort.task=liver", "--vary", "config=[xgboost,fm_70m]"),
        *("cohort.pretrain_fraction=0.2", "cohort.split_fractions=[0.5,0.25,0.25]", "cohort.match_visit_days=60"),
    ],
}


class Reader:
    def __init__(self, monkeypatch, cache):
        self.monkeypatch, self.cache, self.planning = monkeypatch, cache, False
        self.names, self.unused = {}, set()
        monkeypatch.setattr(config, "typed", self._shrunk)

    def follow(self, language, text):
        text = re.sub(r"(?<=[= ])/(?=\w)", "", text)  # /data/nhird is data/nhird in the working folder
        if named := re.match(r"# (\S+\.\w+)\n", text):
            self._save(Path(named[1]), text.removeprefix(named[0]))
        elif language == "python":
            if '"RUN"' in text:
                provide("RUN")
            exec(re.sub(r"DataConfig\(patients=\w+", "DataConfig(patients=100", text), self.names)
        elif language == "bash":
            subprocess.run(["bash", "-n"], input=text, text=True, check=True)
            for line in text.replace("\\\n", " ").splitlines():
                if words := shlex.split(line, comments=True):
                    self._command(*dropwhile(re.compile(r"[A-Z_]+=").match, words))
        elif language == "csv":
            self._sample(text)
        elif language != "text":
            pytest.fail("Mark the block as bash, python, csv or text, or start it with its file's name, as `# a.yaml`.")

    def _save(self, file, text):
        assert not (ROOT / file).exists() or (ROOT / file).read_text() == text
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, "utf-8")
        self.unused.add(file)
        for path in re.findall(r"path: ([^\s,]+)", text):
            provide(path)

    def _sample(self, text):
        """The first three columns are the patient, the time and the code."""
        Path("sample.csv").write_text(text)
        columns = dict(zip(("subject_id", "time", "code"), text.split(","), strict=False))
        keys = ["data.source=table", "data.path=sample.csv", "data.system=ICD"]
        self._catchfm(
            "convert", *keys, *(f"data.columns.{a}={b}" for a, b in columns.items()), f"out=sample-{len(text)}"
        )

    def _command(self, program, *arguments):
        paths = [Path(argument.split("=")[-1]) for argument in arguments]
        self.unused -= {file for file in self.unused for path in paths if file.is_relative_to(path) and path.name}
        match program, *arguments:
            case ("catchfm" | "lightning", *rest) | ("srun", "catchfm", *rest):
                self._catchfm(*rest)
            case ("torchrun", *rest):
                launch = parse_torchrun(rest)
                assert launch.module
                self._command(launch.training_script, *launch.training_script_args)
            case ("python", tool, *rest) if (ROOT / tool).parent == ROOT / "tools":
                self._catchfm(Path(tool).stem, *rest)
            case ("make", target):
                steps = subprocess.run(["make", "-n", target], cwd=ROOT, check=True, capture_output=True, text=True)
                for line in re.findall(r"/lightning (.*)", steps.stdout):
                    self._catchfm(*shlex.split(line))
            case ("pip", "install", folder) if Path(folder).is_dir():
                offline = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
                subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target=site", folder], check=True)
                self.monkeypatch.syspath_prepend(Path("site").resolve())
            case ("pip", *rest):
                subprocess.run([sys.executable, "-m", "pip", *rest, "--help"], check=True, capture_output=True)
            case ("pytest", *_, file):
                assert (ROOT / file).is_file()
            case _:
                pytest.fail(f"tests/docs can neither run nor check this use of {program}.")

    def _catchfm(self, name, *arguments):
        for argument in arguments:
            if not argument.startswith("out="):
                provide(argument.split("=")[-1])
        if "ID" in arguments:
            person = catchfm.load("RUN").score("2013-12-31").table["subject_id"][0].as_py()
            arguments = [person if argument == "ID" else argument for argument in arguments]
        self.planning = "--dry-run" in arguments or name == "scaling_laws"
        less = [] if "--dry-run" in arguments else LESS_WORK.get(name, [])
        status = get_command(app_with_tools()).main([name, *arguments, *less], standalone_mode=False)
        self.planning = False
        assert not status

    def _shrunk(self, schema, values, *section):
        """Stands in for `typed`, through which every config passes. A model that is only planned keeps its size."""
        settings = typed(schema, values, *section)
        if schema is not config.Config:
            return settings
        small = {"data": {"patients": 1500, "simulator": SIMULATOR, "cache": str(self.cache)}}
        small["evaluation"] = {"resamples": 10}
        if not self.planning:
            small |= {phase: STEPS for phase in ("pretrain", "train") if not getattr(settings, phase).skipped}
            small |= {"model": DECODER} if settings.model.get("name") == "fm" else {}
        return typed(schema, merge(values, small))
