"""The events of `consuming` as Avro in Confluent's framing, and a stand-in registry that knows their one schema."""

import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import polars as pl
from trq_services.system import LOOPBACK

SCHEMA_ID = 1
TYPES: dict[str, object] = {"id": "long", "placed": "string", "customer": "string", "country": "string"}
TYPES |= {"product": "string", "quantity": "long", "amount": ["null", "double"], "status": "string"}
SCHEMA = {"type": "record", "name": "order", "fields": [{"name": name, "type": it} for name, it in TYPES.items()]}


def long(number: int) -> bytes:
    """Of a number that is not negative."""
    rest, out = 2 * number, bytearray()
    while rest > 127:
        out.append(rest & 127 | 128)
        rest >>= 7
    return bytes([*out, rest])


def encode(value: str | int | float | None) -> bytes:
    if isinstance(value, str):
        return long(len(text := value.encode())) + text
    if isinstance(value, int):
        return long(value)
    return long(0) if value is None else long(1) + struct.pack("<d", value)


def messages(orders: pl.DataFrame) -> list[bytes]:
    columns = [[struct.pack(">bI", 0, SCHEMA_ID)] * len(orders)]
    for name in TYPES:
        encoded = {value: encode(value) for value in orders[name].unique().to_list()}
        columns.append([encoded[value] for value in orders[name].to_list()])
    return list(map(b"".join, zip(*columns, strict=True)))


class Registry(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path != f"/schemas/ids/{SCHEMA_ID}":
            self.send_error(404)
            return
        body = json.dumps({"schema": json.dumps(SCHEMA)}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, *_: object, **__: object) -> None:
        pass


@contextmanager
def registry() -> Iterator[str]:
    """Gives its URL."""
    with HTTPServer((LOOPBACK, 0), Registry) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
