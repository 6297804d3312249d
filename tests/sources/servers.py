"""Servers of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

PASSWORD = "s3cr@t/#word"


@dataclass(frozen=True)
class Postgres:
    programs: Path
    port: int

    @property
    def public_url(self):
        return f"postgresql://reader@127.0.0.1:{self.port}/postgres"

    @property
    def url(self):
        return self.public_url.replace("@", f":{PASSWORD}@")

    def sql(self, *statements, stdin=b""):
        commands = [f"--command={statement}" for statement in statements]
        psql = [self.programs / "psql", "-XqAt", "--set=ON_ERROR_STOP=1", *commands, self.public_url]
        environment = {"PGPASSWORD": PASSWORD, "PGCLIENTENCODING": "UTF8"}
        return subprocess.run(psql, input=stdin, env=environment, check=True, stdout=subprocess.PIPE).stdout.decode()


@contextmanager
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    if not found:
        pytest.skip("PostgreSQL's server is not installed")
    programs = Path(found[0]).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # the server refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=user, env={}, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, user)
        run("initdb", "--no-sync", "--encoding=UTF8", "--username=reader", "--pwfile=password", "--auth=password")
        options = f"-F -h 127.0.0.1 -p {port} -k '' -c timezone=Asia/Taipei"
        run("pg_ctl", "start", "--log=log", f"--options={options}")
        try:
            yield Postgres(programs, port)
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
