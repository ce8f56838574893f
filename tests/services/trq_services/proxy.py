"""A TCP proxy on loopback that cuts its connections at a chosen moment."""

import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Event, Thread
from typing import Literal, Self

from .system import LOOPBACK, free_port

Moment = Literal["request", "answer"]


@dataclass
class Link:
    client: socket.socket
    server: socket.socket
    last_request: bytes = b""

    def cut(self) -> None:
        for end in [self.client, self.server]:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    def __init__(self, target: int, port: int | None = None) -> None:
        self.target, self.port = target, port or free_port()
        self.listener = socket.create_server((LOOPBACK, self.port))
        self.links: list[Link] = []
        self.conditions: dict[Moment, Callable[[bytes], bool]] = {}
        self.rewrite_answer: Callable[[bytes], bytes] = bytes
        self.has_cut = Event()
        self.acceptor = Thread(target=self.accept, daemon=True)

    def __enter__(self) -> Self:
        self.acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        self.listener.close()
        for link in self.links:
            link.cut()
            link.client.close()
            link.server.close()

    def cut_before(self, moment: Moment, condition: Callable[[bytes], bool]) -> None:
        """Holds each request, or each answer, while it asks `condition` about that connection's latest request.

        The first time that it is true, what is held is dropped and every connection is cut. New ones work as before.
        """
        self.has_cut.clear()
        self.conditions[moment] = condition

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                try:
                    link = Link(client, socket.create_connection((LOOPBACK, self.target)))
                except OSError:
                    client.close()
                    continue
                self.links.append(link)
                for moment in ["request", "answer"]:
                    Thread(target=self.carry, args=(link, moment), daemon=True).start()

    def carry(self, link: Link, moment: Moment) -> None:
        source, target = (link.client, link.server) if moment == "request" else (link.server, link.client)
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                if moment == "request":
                    link.last_request = data
                condition = self.conditions.get(moment)
                if condition and condition(link.last_request):
                    if self.conditions.pop(moment, None):
                        for other in list(self.links):
                            other.cut()
                        self.has_cut.set()
                    break
                target.sendall(self.rewrite_answer(data) if moment == "answer" else data)
        link.cut()
