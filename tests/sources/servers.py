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

ACCESS_KEY = "MADEUPKEY"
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


@contextmanager
def object_store():
    """Yields the host and port of an S3 server. The SDK is kept from looking for credentials anywhere else."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("AWS_ACCESS_KEY_ID", ACCESS_KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
        patch.setenv("AWS_REGION", "us-east-1")
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        endpoint = "{}:{}".format(*server.get_host_and_port())
        patch.setenv("AWS_ENDPOINT_URL", f"http://{endpoint}")
        try:
            yield endpoint
        finally:
            server.stop()
