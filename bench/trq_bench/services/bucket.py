"""A MinIO on loopback, which curl fills."""

import os
from pathlib import Path

from trq_services.install import from_conda_forge
from trq_services.service import Service
from trq_services.system import LOOPBACK, HarnessError, output_of

BUCKET, REGION = "lake", "us-east-1"
KEY, SECRET = "bench", "bench-secret"


def environment(port: int) -> list[str]:
    """Goes before a command, so that it sees this endpoint and these keys, and none of the user's."""
    keys = [f"AWS_ACCESS_KEY_ID={KEY}", f"AWS_SECRET_ACCESS_KEY={SECRET}", f"AWS_REGION={REGION}"]
    return ["env", "-i", f"AWS_ENDPOINT_URL=http://{LOOPBACK}:{port}", *keys]


class Minio(Service):
    name = "minio"

    def prepare(self) -> None:
        (self.directory / "data").mkdir()

    def command(self) -> list[str | Path]:
        settings = ["MINIO_BROWSER=off", "MINIO_UPDATE=off", f"MINIO_ROOT_USER={KEY}", f"MINIO_ROOT_PASSWORD={SECRET}"]
        server: list[str | Path] = [from_conda_forge("minio-server", "minio") / "minio", "server", "data"]
        return ["env", "-i", f"HOME={self.directory}", *settings, *server, "--address", f"{LOOPBACK}:{self.port}"]

    def request(self, path: str, *flags: str | Path) -> None:
        signing = ["--aws-sigv4", f"aws:amz:{REGION}:s3", "--user", f"{KEY}:{SECRET}"]
        signing += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
        output_of("curl", "-fsS", "--noproxy", "*", *signing, *flags, f"http://{LOOPBACK}:{self.port}/{path}")

    def put(self, path: str, file: Path | None = None) -> None:
        """Without a file, it makes a bucket."""
        self.request(path, *(["--upload-file", str(file)] if file else ["--request", "PUT"]))

    def cpu_seconds(self) -> float:
        """Since it started."""
        assert self.process
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def is_ready(self) -> bool:
        try:
            self.request("")
        except HarnessError:
            return False
        return True
