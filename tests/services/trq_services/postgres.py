"""A PostgreSQL server. On its one port the superuser needs no password, and `trq` needs both a password and TLS."""

import os
import pwd
import shutil
import signal
from pathlib import Path

from .credentials import PASSWORD, USER, certificates, user_in_url
from .install import postgres_programs
from .service import Service
from .system import LOOPBACK, HarnessError, output_of

ACCESS = f"""
host all postgres {LOOPBACK}/32 trust
hostssl all {USER} {LOOPBACK}/32 scram-sha-256
"""


class Postgres(Service):
    name = "postgres"
    # A fast shutdown, which does not wait for clients.
    stop_signal = signal.SIGINT
    # An immediate shutdown: the next start recovers as from a crash. SIGKILL would leave the backends behind.
    kill_signal = signal.SIGQUIT

    def url(self, database: str = "postgres", port: int | None = None) -> str:
        return f"postgres://postgres@{LOOPBACK}:{port or self.port}/{database}?sslmode=disable"

    def tls_url(
        self,
        database: str = USER,
        password: str = PASSWORD,
        host: str = "localhost",
        authority: Path | None = None,
        mode: str = "verify-full",
    ) -> str:
        root = f"&sslrootcert={authority or certificates().authority}" if mode.startswith("verify") else ""
        return f"postgres://{user_in_url(password)}{host}:{self.port}/{database}?sslmode={mode}{root}"

    def psql(self, sql: str, database: str = "postgres") -> str:
        options = ["--no-psqlrc", "--no-align", "--tuples-only", "--command", sql]
        return output_of(postgres_programs() / "psql", *options, f"{self.url(database)}&client_encoding=UTF8").strip()

    def create_database(self, name: str) -> None:
        self.psql(f"CREATE DATABASE {name} OWNER {USER}")

    def install(self, name: str, *parts: Path) -> Path:
        """Joins files into one that the server, and no one else, may read."""
        file = self.directory / name
        file.write_bytes(b"".join(part.read_bytes() for part in parts))
        file.chmod(0o600)
        if self.user is not None:
            os.chown(file, self.user, -1)
        return file

    def reconfigure(self, access: str = ACCESS, **settings: object) -> None:
        """Restarts with this pg_hba.conf, and with these settings in place of those of the last call."""
        self.stop()
        (self.directory / "data" / "pg_hba.conf").write_text(access)
        lines = "".join(f"{name} = '{value}'\n" for name, value in settings.items())
        (self.directory / "data" / "postgresql.auto.conf").write_text(lines)
        self.start()

    def prepare(self) -> None:
        copies = [shutil.copy(file, self.directory) for file in [certificates().server, certificates().key]]
        if os.geteuid() == 0:
            self.user = pwd.getpwnam("nobody").pw_uid
            for path in [self.directory, *copies]:
                os.chown(path, self.user, -1)
        options = ["--pgdata=data", "--username=postgres", "--encoding=UTF8", "--locale=C", "--no-sync"]
        output_of(postgres_programs() / "initdb", *options, cwd=self.directory, user=self.user)
        (self.directory / "data" / "pg_hba.conf").write_text(ACCESS)
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "ssl": "on",
            "ssl_cert_file": copies[0],
            "ssl_key_file": copies[1],
        }
        with (self.directory / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.start()
        self.psql(f"CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'")
        self.create_database(USER)

    def command(self) -> list[str | Path]:
        return [postgres_programs() / "postgres", "-D", "data"]

    def is_ready(self) -> bool:
        try:
            return self.psql("SELECT 1") == "1"
        except HarnessError:
            return False
