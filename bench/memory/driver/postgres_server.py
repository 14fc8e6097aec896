"""A throwaway PostgreSQL server that only a private socket reaches, and connections to it."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import SIGQUIT
from tempfile import TemporaryDirectory
from typing import Any

from loader import preloading, require_binding
from runs import RunFailed
from servers import serving

CLIENT = ["--username=bench", "--dbname=postgres"]


def find_server() -> str:
    """Debian keeps it off the PATH, in a folder for each version."""
    packaged = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin/postgres")))
    return shutil.which("postgres") or (packaged[-1] if packaged else "postgres")


def tool(name: str) -> Path:
    return Path(find_server()).resolve().with_name(name)


def hand_over(folder: Path) -> dict[str, Any]:
    """Gives the folder to the server's user, who may not be root. Returns how to run as them."""
    if os.geteuid() != 0:
        return {"cwd": folder}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"cwd": folder, "user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def postgres_server(library: Path, settings: dict[str, str]) -> Iterator[Path]:
    """Yields a folder that holds the socket, and the copy of the library that is preloaded."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        # The server's user may have no way to the original.
        copy = Path(shutil.copy(library, folder))
        copy.chmod(0o755)
        require_binding([tool("postgres"), "--version"], copy)
        as_owner = hand_over(folder)

        create = ["--pgdata=data", "--username=bench", "--auth=trust", "--no-locale", "--no-sync"]
        subprocess.check_output([tool("initdb"), *create], env={}, **as_owner)
        private = {"listen_addresses": "", "unix_socket_directories": name}
        quiet = {"log_min_messages": "panic", "fsync": "off"}
        options = [f"--{key}={value}" for key, value in (private | quiet | settings).items()]
        command = [str(tool("postgres")), "-D", "data", *options]
        server = subprocess.Popen(command, env=preloading(copy), **as_owner)

        def is_ready() -> bool:
            probe = [str(tool("pg_isready")), "--quiet", f"--host={folder}", *CLIENT]
            return subprocess.call(probe, env={}) == 0

        with serving(server, is_ready, SIGQUIT):
            yield folder


class Connection:
    def __init__(self, folder: Path) -> None:
        command = [str(tool("psql")), "--no-psqlrc", "--tuples-only", "--set=ON_ERROR_STOP=1"]
        self.psql = subprocess.Popen(
            [*command, "--no-align", f"--host={folder}", *CLIENT],
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask_number(self, query: str) -> int:
        print(f"{query};", file=self.psql.stdin, flush=True)
        if not (answer := self.psql.stdout and self.psql.stdout.readline()):
            raise RunFailed("query failed")
        return int(answer)

    def close(self) -> None:
        self.psql.communicate()
