"""Database fixtures. Each is a function from a query to its rows."""

import json
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from shutil import chown

import pytest

from support.executables import IS_ROOT, find_program


@pytest.fixture(scope="session")
def sqlite():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield lambda query: connection.execute(query).fetchall()


@pytest.fixture(scope="session")
def duckdb():
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with pytest.importorskip("duckdb").connect(config=config) as connection:
        yield lambda query: connection.execute(query).fetchall()


@pytest.fixture(scope="session")
def postgresql():
    """A temporary server on the loopback interface."""
    bin_directory = Path(find_program("initdb")).resolve().parent
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # The server refuses to run as root, and no other user may enter pytest's directories.
    with tempfile.TemporaryDirectory() as directory:
        user = "nobody" if IS_ROOT else None
        if user:
            chown(directory, user)

        def run_program(program, *arguments, query=None):
            command = [bin_directory / program, *arguments]
            result = subprocess.run(
                command, input=query, capture_output=True, encoding="utf-8", user=user, cwd=directory
            )
            assert result.returncode == 0, result.stderr[:2000]
            return result.stdout

        def execute_query(query):
            is_select = query.startswith("SELECT")
            text = f"SELECT json_agg(answer) FROM ({query}) AS answer" if is_select else query
            address = f"host=127.0.0.1 port={port} user=tester dbname=postgres client_encoding=UTF8"
            output = run_program("psql", "-XqAtv", "ON_ERROR_STOP=1", address, query=text)
            return [tuple(row.values()) for row in json.loads(output)] if is_select else []

        run_program(
            "initdb", "-D", "data", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        options = (
            f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off -c jit=off"
        )
        run_program("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)
        try:
            yield execute_query
        finally:
            run_program("pg_ctl", "stop", "-w", "-D", "data", "-m", "immediate")
