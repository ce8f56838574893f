"""A Redis server that syncs every write. Its users hold on both ports: `default` has no password, and `trq` has one."""

import json
from pathlib import Path
from typing import Any

from .credentials import PASSWORD, USER, certificates, user_in_url
from .install import redis_programs
from .service import Service
from .system import LOOPBACK, HarnessError, free_port, output_of


class Redis(Service):
    name = "redis"

    def __init__(self) -> None:
        super().__init__()
        self.tls_port = free_port()

    def url(self, database: int = 0, port: int | None = None) -> str:
        return f"redis://{LOOPBACK}:{port or self.port}/{database}"

    def tls_url(
        self, database: int = 0, password: str = PASSWORD, host: str = "localhost", authority: Path | None = None
    ) -> str:
        address = f"{user_in_url(password)}{host}:{self.tls_port}"
        return f"rediss://{address}/{database}?cacert={authority or certificates().authority}"

    def cli(self, *command: str, database: int = 0) -> Any:
        answer = output_of(redis_programs() / "redis-cli", "-u", self.url(database), "-e", "--json", *command)
        try:
            return json.loads(answer)
        except ValueError:
            raise HarnessError(f"redis-cli answered {answer}") from None

    def prepare(self) -> None:
        settings = f"""
            bind {LOOPBACK}
            port {self.port}
            tls-port {self.tls_port}
            tls-cert-file "{certificates().server}"
            tls-key-file "{certificates().key}"
            tls-ca-cert-file "{certificates().authority}"
            tls-auth-clients no
            user {USER} on >{PASSWORD} ~* &* +@all
            appendonly yes
            appendfsync always
            save ""
            rdbcompression no
        """
        (self.directory / "redis.conf").write_text(settings)

    def command(self) -> list[str | Path]:
        return [redis_programs() / "redis-server", self.directory / "redis.conf"]

    def is_ready(self) -> bool:
        try:
            return bool(self.cli("PING") == "PONG")
        except HarnessError:
            return False
