"""Hosts in network namespaces. Their bridge has a namespace too, so the machine's own network is untouched."""

import os
from contextlib import ExitStack
from typing import Self

from .system import output_of


class Network:
    def __init__(self, hosts: int) -> None:
        self.switch = f"trq-{os.getpid()}-switch"
        self.namespaces = [f"trq-{os.getpid()}-{host}" for host in range(hosts)]
        # A range that is reserved for documentation.
        self.addresses = [f"192.0.2.{host + 1}" for host in range(hosts)]

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            for namespace in [self.switch, *self.namespaces]:
                output_of("ip", "netns", "add", namespace)
                undo.callback(output_of, "ip", "netns", "delete", namespace)
            self.ip(self.switch, "link add name switch up type bridge")
            for host, namespace in enumerate(self.namespaces):
                self.ip(self.switch, f"link add name port{host} type veth peer name eth0 netns {namespace}")
                self.ip(self.switch, f"link set dev port{host} master switch up")
                self.ip(namespace, f"address add {self.addresses[host]}/24 dev eth0")
                self.ip(namespace, "link set dev eth0 up")
                self.ip(namespace, "link set dev lo up")
            self.undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.undo.close()

    def ip(self, namespace: str, command: str) -> None:
        output_of("ip", "-netns", namespace, *command.split())

    def on(self, host: int) -> list[str]:
        """What to put before a command, to run it there."""
        return ["ip", "netns", "exec", self.namespaces[host]]

    def cut(self, host: int) -> None:
        """Its packets vanish, and nobody is told."""
        self.ip(self.switch, f"link set dev port{host} nomaster")

    def mend(self, host: int) -> None:
        self.ip(self.switch, f"link set dev port{host} master switch")
