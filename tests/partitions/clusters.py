"""A Dask cluster of the tests' own: on hosts in network namespaces where those can be made, and else on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex

_DASK = sys.executable, "-m", "distributed.cli.dask_{}"


@dataclass(frozen=True)
class Host:
    address: str
    namespace: str | None = None

    def command(self, *arguments):
        return [*(["ip", "netns", "exec", self.namespace] if self.namespace else []), *map(str, arguments)]


@dataclass(frozen=True)
class Cluster:
    scheduler: str
    head: Host  # which runs the scheduler, and from which commands reach it
    log: Path


@contextmanager
def hosts(count):
    """The first one has a bridge, to which the others are wired."""
    names = [f"catchfm-{token_hex(4)}" for _ in range(count)]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        yield [Host("127.0.0.1")] * count
        return

    def ip(name, *commands):
        subprocess.run(["ip", "-netns", name, "-batch", "-"], input="\n".join(commands), text=True, check=True)

    made = [Host(f"10.99.0.{number}", name) for number, name in enumerate(names, 1)]
    try:
        ip(names[0], "link add eth0 type bridge")
        for number, name in enumerate(names[1:]):
            subprocess.run(["ip", "netns", "add", name], check=True)
            wire = f"link add wire{number} type veth peer name eth0 netns {name}"
            ip(names[0], wire, f"link set wire{number} master eth0 up")
        for host in made:
            ip(host.namespace, f"address add {host.address}/24 dev eth0", "link set eth0 up", "link set lo up")
        yield made
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], capture_output=True)


@contextmanager
def cluster(folder, workers):
    """`workers` has, for each one, what goes before its command and what goes after it."""
    folder.mkdir(parents=True)
    log = folder / "dask.log"
    found = folder / "scheduler.json"
    with ExitStack() as stack:
        head, *others = stack.enter_context(hosts(len(workers) + 1))
        output = stack.enter_context(log.open("wb"))

        def start(host, before, program, *options):
            module = [part.format(program) for part in _DASK]
            options = f"--host={host.address}", f"--scheduler-file={found}", "--no-dashboard", *options
            environment = os.environ | {"OMP_NUM_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(folder)}
            command = host.command(*before, *module, *options)
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
            stack.callback(process.wait)
            stack.callback(process.kill)

        start(head, [], "scheduler", "--port=0", f"--dashboard-address={head.address}:0")
        for host, (before, after) in zip(others, workers, strict=True):
            start(host, before, "worker", "--nthreads=1", "--no-nanny", "--memory-limit=0", *after)
        for _ in range(1200):
            if log.read_text().count("Registered to:") == len(workers):
                break
            time.sleep(0.1)
        yield Cluster(json.loads(found.read_bytes())["address"], head, log)
