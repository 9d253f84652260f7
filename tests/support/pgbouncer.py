"""A temporary PgBouncer on loopback, in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager

from tests.support.postgres import find_program, free_port, unprivileged
from tests.support.waiting import wait_until


@contextmanager
def pgbouncer(cluster, server_connections=3):
    """Yields its URL. Transactions take the server's connections in turn, so no client keeps one."""
    with tempfile.TemporaryDirectory(prefix="turnkeep-pgbouncer-") as folder:
        if unprivileged():
            shutil.chown(folder, "nobody")
        port, config = free_port(), os.path.join(folder, "pgbouncer.ini")
        with open(config, "w") as file:
            file.write(
                f"[databases]\npostgres = host=127.0.0.1 port={cluster.port} user=turnkeep\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
                f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {server_connections}\n"
                "server_round_robin = 1\nserver_login_retry = 1\n"
                # Anything left on a connection is gone by the next transaction.
                "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
            )
        command = [find_program("pgbouncer"), "--quiet", config]
        with subprocess.Popen(command, cwd=folder, **unprivileged()) as process:
            try:
                wait_until(lambda: _is_listening(port))
                yield f"postgresql://turnkeep@127.0.0.1:{port}/postgres"
            finally:
                process.kill()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
