"""A password, and a certificate for `localhost` from an authority of our own. The services of a process share them."""

import atexit
import secrets
import shutil
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote

from .system import output_of

USER = "trq"
# The part of the password that looks the same however it is escaped. Search for this.
SECRET = f"secret{secrets.token_hex(8)}"
# The rest must be escaped in a URL.
PASSWORD = f"{SECRET}@/%"


def user_in_url(password: str) -> str:
    return f"{USER}:{quote(password, safe='')}@"


@dataclass(frozen=True)
class Certificates:
    authority: Path
    # An authority that nobody trusts.
    stranger: Path
    # It names `localhost` only, so a check of the name fails for 127.0.0.1.
    server: Path
    key: Path
    # For a process of a cluster, which is a client too. Its key is beside it.
    peer: Path
    # The same, from the stranger.
    foreign_peer: Path


def make_certificate(directory: Path, name: str, *options: str) -> Path:
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", f"{name}.key"]
    subject = ["-subj", f"/CN={name}", "-days", "30", "-out", f"{name}.pem"]
    output_of("openssl", "req", "-x509", "-config", "empty.cnf", *key, *subject, *options, cwd=directory)
    return directory / f"{name}.pem"


def extensions(*lines: str) -> list[str]:
    return [word for line in lines for word in ["-addext", line]]


@cache
def certificates() -> Certificates:
    directory = Path(tempfile.mkdtemp(prefix="trq-certificates-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    (directory / "empty.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
    signs = extensions("basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign")
    serves = extensions("basicConstraints=CA:FALSE", "subjectAltName=DNS:localhost", "extendedKeyUsage=serverAuth")
    both = extensions("basicConstraints=CA:FALSE", "subjectAltName=DNS:localhost,IP:127.0.0.1")
    return Certificates(
        authority=make_certificate(directory, "authority", *signs),
        stranger=make_certificate(directory, "stranger", *signs),
        server=make_certificate(directory, "localhost", "-CA", "authority.pem", "-CAkey", "authority.key", *serves),
        key=directory / "localhost.key",
        peer=make_certificate(directory, "peer", "-CA", "authority.pem", "-CAkey", "authority.key", *both),
        foreign_peer=make_certificate(directory, "foreign", "-CA", "stranger.pem", "-CAkey", "stranger.key", *both),
    )
