"""Real PostgreSQL, PgBouncer and MariaDB on loopback, as `make test-servers` unpacks them."""

import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import psycopg
import pymysql

from tests.support.waiting import free_port, wait_for

TOOLS = Path(__file__).parents[2] / ".tools/databases"
# PostgreSQL and PgBouncer refuse to run as root.
_USER = {"user": "nobody", "group": "nogroup", "extra_groups": []} if os.geteuid() == 0 else {}


class Server:
    """Any user may log in with no password. `connect` can come from a loopback *source*."""

    scheme = admin = default_database = ""

    def __init__(self, programs=None):
        self.port = free_port()
        self.programs = programs

    def url(self, database=None, user=None):
        database = database or self.default_database
        return f"{self.scheme}://{user or self.admin}@127.0.0.1:{self.port}/{database}"

    def execute(self, *statements, database=None):
        """Runs them as the administrator, and returns the last one's rows."""
        with closing(self.connect(database)) as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def create_database(self):
        """The name of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return name


class Postgres(Server):
    scheme, admin, default_database = "postgresql", "postgres", "postgres"

    def connect(self, database=None, user=None, source=None, **options):
        if source:
            options["port"] = _relay(source, self.port)
        return psycopg.connect(self.url(database, user), autocommit=True, **options)


class MariaDb(Server):
    scheme, admin, default_database = "mysql", "root", "mysql"

    def connect(self, database=None, user=None, source=None, **options):
        address = {"host": "127.0.0.1", "port": self.port, "user": user or self.admin}
        options["bind_address"] = source
        return pymysql.connect(**address, database=database, autocommit=True, **options)


@contextmanager
def run_postgres(also_on=None, max_connections=100):
    """*also_on* is another address to listen on, and the network to trust: a test cluster's."""
    address, network = also_on or ("", "127.0.0.0/8")
    with _scratch(_USER) as home:
        # The copy is for `nobody`, who may have no way into the checkout.
        programs = shutil.copytree(_unpacked("postgres"), home / "programs", symlinks=True)
        (folder,) = programs.glob("usr/lib/postgresql/*/bin")
        server, data = Postgres(programs), home / "data"
        create = [folder / "initdb", data, "--username=postgres", "--auth=trust", "--no-sync"]
        _run([*create, "--encoding=UTF8", "--locale=C"], programs, home, _USER)
        (data / "pg_hba.conf").write_text(
            "".join(f"host all all {one} trust\n" for one in ("127.0.0.0/8", "samehost", network))
        )
        options = [f"listen_addresses=127.0.0.1,{address}".rstrip(","), "unix_socket_directories="]
        options += [f"max_connections={max_connections}", "fsync=off", "jit=off"]
        command = [folder / "postgres", "-D", data, f"--port={server.port}"]
        command += (f"--{one}" for one in options)
        with ExitStack() as running:
            # SIGQUIT is PostgreSQL's immediate shutdown: it next starts as after a crash.
            serve = partial(_serve, server, command, home, _USER, signal.SIGQUIT)
            server.start, server.stop = lambda: running.enter_context(serve()), running.close
            server.start()
            yield server


@contextmanager
def run_pgbouncer(postgres, pool_size=20):
    """Pools by transaction for all of *postgres*. `monitor` may use its console."""
    with _scratch(_USER) as home:
        server = Postgres(postgres.programs)
        (home / "users.txt").write_text('"postgres" ""\n"monitor" ""\n"stranger" ""\n')
        (home / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {server.port}\n"
            f"unix_socket_dir =\nauth_type = trust\nauth_file = {home}/users.txt\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nmax_client_conn = 50\n"
            "stats_users = monitor\nadmin_users = postgres\n"
        )
        server.default_database = "pgbouncer"
        command = [postgres.programs / "usr/sbin/pgbouncer", home / "pgbouncer.ini"]
        with _serve(server, command, home, _USER, signal.SIGKILL):
            yield server


@contextmanager
def run_mariadb():
    with _scratch({}) as home:
        server = MariaDb(_unpacked("mariadb"))
        base = server.programs / "usr"
        options = ["--no-defaults", f"--basedir={base}", f"--datadir={home}/data"]
        options += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        create = [base / "bin/mariadb-install-db", *options, "--skip-test-db", "--force"]
        _run([*create, "--auth-root-authentication-method=normal"], server.programs, home, {})
        command = [base / "sbin/mariadbd", *options, f"--port={server.port}"]
        command += ["--bind-address=127.0.0.1", f"--socket={home}/socket", "--skip-name-resolve"]
        command += ["--performance-schema=ON", *(["--user=root"] if _USER else [])]
        with _serve(server, command, home, {}, signal.SIGKILL):
            yield server


def _relay(source, port):
    """A port that passes one connection on from the address *source*, as libpq cannot choose it."""
    listener = socket.create_server(("127.0.0.1", 0))

    def relay():
        with (
            listener,
            listener.accept()[0] as near,
            socket.create_connection(("127.0.0.1", port), source_address=(source, 0)) as far,
            suppress(OSError),
        ):
            while data := (ready := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if ready is near else near).sendall(data)

    threading.Thread(target=relay, daemon=True).start()
    return listener.getsockname()[1]


def _unpacked(name):
    assert (TOOLS / name).exists(), f"run `make test-servers` to unpack {name}"
    return TOOLS / name


@contextmanager
def _scratch(user):
    with tempfile.TemporaryDirectory(prefix="podlight-database-") as home:
        if user:
            shutil.chown(home, user["user"])
        yield Path(home)


def _environment(programs):
    libraries = [*programs.glob("usr/lib/*-linux-gnu"), *programs.glob("lib/*-linux-gnu")]
    return {"PATH": os.defpath, "LD_LIBRARY_PATH": ":".join(map(str, libraries)), "TZ": "UTC"}


def _run(command, programs, home, user):
    env = _environment(programs)
    done = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True, **user)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _serve(server, command, home, user, stop):
    def answers():
        assert process.poll() is None, (home / "log").read_text()
        try:
            server.connect().close()
        except (psycopg.OperationalError, pymysql.OperationalError):
            return False
        return True

    env = _environment(server.programs)
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, env=env, cwd=home, stdout=log, stderr=log, **user) as process,
    ):
        try:
            wait_for(answers, f"{command[0].name} to answer")
            yield
        finally:
            process.send_signal(stop)
