"""A temporary PostgreSQL cluster on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager


def find_program(name):
    debian = sorted(glob.glob(f"/usr/lib/postgresql/*/bin/{name}")) + glob.glob(f"/usr/sbin/{name}")
    return shutil.which(name) or (debian[-1] if debian else None)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged():
    """Arguments for `subprocess`: PostgreSQL refuses to run as root."""
    return {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


class Cluster:
    def __init__(self, *, fsync=False, replica_of=None):
        self.folder = tempfile.mkdtemp(prefix="turnkeep-pg-")
        if unprivileged():
            shutil.chown(self.folder, "nobody")
        self.data = os.path.join(self.folder, "data")
        self.port = free_port()
        self.url = f"postgresql://turnkeep@127.0.0.1:{self.port}/postgres"
        self._options = (
            f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
            f" -c max_connections=200 -c fsync={'on' if fsync else 'off'}"
        )
        if replica_of:
            self._run("pg_basebackup", "-d", replica_of.url, "-R", "--checkpoint=fast", "--no-sync")
            os.chmod(self.data, 0o700)
        else:
            self._run("initdb", "-U", "turnkeep", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")

    def _run(self, program, *arguments, check=True):
        command = [find_program(program), "-D", self.data, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **unprivileged())
        if check and done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", os.path.join(self.folder, "log"), "-o", self._options)

    def stop(self, mode="immediate"):
        self._run("pg_ctl", "stop", "-w", "-m", mode)

    def promote(self):
        self._run("pg_ctl", "promote", "-w")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._run("pg_ctl", "stop", "-w", "-m", "immediate", check=False)
        shutil.rmtree(self.folder)


@contextmanager
def empty_schemas(url):
    """Gives a function that makes URLs of empty schemas, which are dropped afterwards."""
    import psycopg

    schemas = []

    def make():
        schemas.append(f"test_{uuid.uuid4().hex}")
        return f"{url}{'&' if '?' in url else '?'}schema={schemas[-1]}"

    yield make
    with psycopg.connect(url, autocommit=True) as connection:
        for schema in schemas:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
