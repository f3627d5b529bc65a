"""A real PostgreSQL server and a real PgBouncer on loopback, each in a folder of its own."""

import asyncio
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from tests.support.servers import TIMEOUT, eventually, free_port, need

USER = "gateway"
PASSWORD = "s3cret-word"


class Database:
    """One database of a server."""

    def __init__(self, url):
        self.url = url

    def query(self, statement, *arguments):
        """Return the rows of one statement as tuples. It may be called inside an event loop."""
        import asyncpg

        async def fetch():
            connection = await asyncpg.connect(self.url, timeout=TIMEOUT, statement_cache_size=0)
            try:
                return await connection.fetch(statement, *arguments, timeout=TIMEOUT)
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:
            return list(map(tuple, thread.submit(asyncio.run, fetch()).result()))


class _Server(Database):
    """A program that refuses to run as root. `with` starts it, and at the end removes its files."""

    def __init__(self, database):
        self.port = free_port()
        super().__init__(f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}")
        # Not in pytest's folder, which another user can't enter.
        self._folder = Path(tempfile.mkdtemp(prefix="deepseek-asgi-postgres-"))
        self._log = self._folder / "log"
        self._options = {"cwd": self._folder}
        self.popen = None
        if os.geteuid() == 0:
            user = _unprivileged_user()
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()
        shutil.rmtree(self._folder)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def stop(self, how=signal.SIGINT):
        """End it without waiting for its clients. To PostgreSQL, SIGQUIT is like a crash."""
        if self.popen is not None:
            self.popen.send_signal(how)
            try:
                self.popen.wait(TIMEOUT)
            finally:
                self.popen.kill()

    def _write(self, name, text):
        file = self._folder / name
        file.write_text(text)
        file.chmod(0o644)
        return file

    def _launch(self, command, ready):
        with open(self._log, "wb") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, **self._options
            )
        eventually(lambda: ready in self.output or self.popen.poll() is not None)
        assert self.popen.poll() is None, self.output


class Postgres(_Server):
    """A new cluster. `settings` are the server's own, such as `fsync="off"`.

    Its data outlives `stop` and `start`. Use it in a `with` block, which removes the data.
    """

    def __init__(self, **settings):
        found = Path("/usr/lib/postgresql").glob("*/bin/initdb")
        programs = sorted((path.parent for path in found), key=lambda path: float(path.parts[-2]))
        need("PostgreSQL", programs)
        super().__init__("postgres")
        self._programs = programs[-1]
        self._data = self._folder / "data"
        self._numbers = itertools.count()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            **settings,
        }

    def start(self):
        if not self._data.exists():
            self._make_cluster()
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self._launch([self._programs / "postgres", "-D", self._data, *settings], "ready to accept")

    @contextmanager
    def new_database(self):
        """Give an empty database, and drop it afterwards."""
        name = f"test_{next(self._numbers)}"
        self.query(f"CREATE DATABASE {name}")
        try:
            yield Database(urlsplit(self.url)._replace(path=f"/{name}").geturl())
        finally:
            self.query(f"DROP DATABASE {name} WITH (FORCE)")

    @contextmanager
    def frozen(self):
        """Suspend all its processes, so that connections stay open and nothing answers."""
        parent = psutil.Process(self.popen.pid)
        parent.suspend()
        processes = [parent, *parent.children()]
        try:
            _signal_all(processes, signal.SIGSTOP)
            yield
        finally:
            _signal_all(processes, signal.SIGCONT)

    def _make_cluster(self):
        password_file = self._write("password", PASSWORD)
        access = ["--username", USER, "--pwfile", password_file, "--auth", "scram-sha-256"]
        options = ["--encoding", "UTF8", "--locale", "C", "--no-sync"]
        command = [self._programs / "initdb", "-D", self._data, *access, *options]
        done = subprocess.run(command, capture_output=True, text=True, **self._options)
        assert done.returncode == 0, done.stderr


class PgBouncer(_Server):
    """A pooler in transaction mode, with few connections to the database at `url`."""

    def __init__(self, url, connections=2):
        self._program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
        need("pgbouncer", self._program)
        target = urlsplit(url)
        super().__init__(target.path.removeprefix("/"))
        users = self._write("users", f'"{USER}" "{PASSWORD}"\n')
        lines = [
            "[databases]",
            f"* = host=127.0.0.1 port={target.port}",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = scram-sha-256",
            f"auth_file = {users}",
            "pool_mode = transaction",
            f"default_pool_size = {connections}",
            # So that a client seldom gets the same connection twice running.
            "server_round_robin = 1",
        ]
        self._configuration = self._write("pgbouncer.ini", "\n".join(lines) + "\n")

    def start(self):
        self._launch([self._program, self._configuration], "process up")

    def stop(self, how=signal.SIGTERM):
        super().stop(how)


def _unprivileged_user():
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
