"""An empty database in PostgreSQL or Redis, read with the server's own client, so that one test serves for both."""

import json
import secrets
from dataclasses import dataclass
from itertools import count
from typing import Any

from .credentials import PASSWORD
from .install import postgres_programs, redis_programs
from .postgres import Postgres
from .redis import Redis
from .system import HarnessError, output_of

Row = dict[str, Any]

_redis_databases = count()


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


@dataclass
class PostgresStore:
    server: Postgres

    def __post_init__(self) -> None:
        self.database = f"test_{secrets.token_hex(4)}"
        self.server.create_database(self.database)

    def url(self, port: int | None = None) -> str:
        return self.server.url(self.database, port)

    def tls_url(self, password: str = PASSWORD, **changes: Any) -> str:
        return self.server.tls_url(self.database, password, **changes)

    def identity(self, port: int | None = None) -> str:
        """The address as a checkpoint stores it."""
        return f"postgres://localhost:{port or self.server.port}/{self.database}"

    def load(self, script: str) -> None:
        """Runs what `pg_dump` wrote."""
        output_of(postgres_programs() / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", self.url(), stdin=script)

    def psql(self, sql: str) -> str:
        return self.server.psql(sql, self.database)

    def rows(self, state: str, *_keys: str) -> list[Row]:
        """There are none before the table exists."""
        if state not in json.loads(self.psql("SELECT json_agg(tablename) FROM pg_tables")):
            return []
        return list(json.loads(self.psql(f"SELECT coalesce(json_agg(t), '[]') FROM {identifier(state)} t")))

    def put_foreign(self, name: str) -> None:
        """Makes a table as another application would."""
        self.psql(f"CREATE TABLE {identifier(name)} AS SELECT 'theirs'::text AS word, 1::bigint AS count")

    def drop_connections(self) -> None:
        self.server.psql(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{self.database}'"
        )

    def dump(self) -> bytes:
        return output_of(postgres_programs() / "pg_dump", self.url()).encode()


@dataclass
class RedisStore:
    server: Redis

    def __post_init__(self) -> None:
        # Database 0 is left to the Rust suite.
        self.database = 1 + next(_redis_databases) % 15
        self.cli("FLUSHDB")

    def url(self, port: int | None = None) -> str:
        return self.server.url(self.database, port)

    def tls_url(self, password: str = PASSWORD, **changes: Any) -> str:
        return self.server.tls_url(self.database, password, **changes)

    def identity(self, port: int | None = None) -> str:
        """The address as a checkpoint stores it."""
        return f"redis://localhost:{port or self.server.port}/{self.database}"

    def load(self, script: str) -> None:
        """Runs a command from each line. Each must answer with a number or OK."""
        for answer in output_of(redis_programs() / "redis-cli", "-u", self.url(), stdin=script).splitlines():
            if answer != "OK" and not answer.isdigit():
                raise HarnessError(f"redis-cli answered {answer}")

    def cli(self, *command: str) -> Any:
        return self.server.cli(*command, database=self.database)

    def rows(self, state: str, *keys: str) -> list[Row]:
        """The hash does not name its keys, so the caller does. A lone key must be a string."""
        return [
            dict(zip(keys, json.loads(field) if len(keys) > 1 else [field], strict=True)) | json.loads(value)
            for field, value in self.cli("HGETALL", state).items()
        ]

    def put_foreign(self, name: str) -> None:
        """Makes a hash as another application would."""
        self.cli("HSET", name, "theirs", '{"count":1}')

    def drop_connections(self) -> None:
        self.cli("CLIENT", "KILL", "TYPE", "normal")

    def dump(self) -> bytes:
        """All that was ever written to the server."""
        return b"".join(file.read_bytes() for file in (self.server.directory / "appendonlydir").iterdir())


Store = PostgresStore | RedisStore


def word_counts(store: Store) -> dict[str, int]:
    return {row["word"]: row["count"] for row in store.rows("counts", "word")}
