"""MinIO, a proxy that counts and spoils the requests to it, and a web server, all on loopback."""

import http.client
import re
import socket
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote

from trq_services.install import from_conda_forge
from trq_services.service import Service

KEY, SECRET = "trq-tests", "secret-of-the-tests"


class Minio(Service):
    name = "minio"

    def prepare(self):
        (self.directory / "data").mkdir()

    def command(self):
        settings = ["MINIO_BROWSER=off", "MINIO_UPDATE=off", f"MINIO_ROOT_USER={KEY}", f"MINIO_ROOT_PASSWORD={SECRET}"]
        server = [from_conda_forge("minio-server", "minio") / "minio", "server", "--certs-dir", "certs"]
        return ["env", *settings, *server, "--address", f"127.0.0.1:{self.port}", "data"]

    def is_ready(self):
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self, status, headers, body, cut=False):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        if cut:
            self.hang_up()

    def hang_up(self):
        self.close_connection = True
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def serving(handler, **attributes):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@dataclass
class Request:
    method: str
    target: str
    fault: str | None = None
    answered_bytes: int = 0


class Forwarder(Handler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, unquote(self.path))
        request.fault = self.server.fault(request)
        self.server.requests.append(request)
        if request.fault == "throttle":
            return self.answer(503, {}, b"<Error><Code>SlowDown</Code><Message>Reduce your rate.</Message></Error>")
        if request.fault == "lose_request":
            return self.hang_up()
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream, timeout=30)) as connection:
            # The signature covers `Host`, so that stays the proxy's.
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            content = response.read()
        if request.fault == "lose_answer":
            return self.hang_up()
        request.answered_bytes = len(content)
        headers = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        return self.answer(response.status, headers, content, cut=request.fault == "cut_answer")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


def proxy_to(minio):
    """It keeps its `requests`. Its `fault` is a function that names what goes wrong with a request, if anything."""
    return serving(Forwarder, upstream=minio.port, requests=[], fault=lambda _: None)


class Files(Handler):
    def serve(self):
        content = self.server.files.get(self.path.partition("?")[0])
        if content is None:
            return self.answer(404, {}, b"")
        status, headers = 200, {"Accept-Ranges": "bytes", "ETag": '"1"'} if self.server.has_ranges else {}
        if self.server.has_ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            first, last = int(asked[1]), min(int(asked[2] or len(content)), len(content) - 1)
            if first > last:
                return self.answer(416, {"Content-Range": f"bytes */{len(content)}"}, b"")
            headers["Content-Range"] = f"bytes {first}-{last}/{len(content)}"
            status, content = 206, content[first : last + 1]
        return self.answer(status, headers, content, cut=self.server.cuts and len(content) > 1000)

    do_GET = do_HEAD = serve


def web_server(files, has_ranges, cuts=False):
    """With `cuts`, every long answer ends halfway."""
    return serving(Files, files=files, has_ranges=has_ranges, cuts=cuts)
