"""One Apache Kafka node, both broker and KRaft controller."""

from collections.abc import Sequence
from pathlib import Path

from .credentials import PASSWORD, USER, certificates
from .install import kafka_classpath
from .service import Service
from .system import LOOPBACK, free_port, output_of

QUICK_START = ("-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")
FULL_SPEED = ("-Xmx1g",)

SETTINGS = """
process.roles=broker,controller
node.id=1
log.dirs=data
controller.listener.names=CONTROLLER
inter.broker.listener.name=OPEN
listener.security.protocol.map=OPEN:PLAINTEXT,PROXIED:PLAINTEXT,TLS:SASL_SSL,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
listener.name.tls.ssl.keystore.type=PEM
listener.name.tls.ssl.keystore.location=keystore.pem
listener.name.tls.sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.tls.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.sasl.enabled.mechanisms=PLAIN
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
group.initial.rebalance.delay.ms=0
num.network.threads=1
num.io.threads=4
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=4194304
log.index.size.max.bytes=1048576
# A killed broker cannot register again until its session has run out.
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
"""


def java(main_class: str, options: Sequence[str] = QUICK_START) -> list[str | Path]:
    return [
        "java",
        *options,
        "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true",
        "-cp",
        kafka_classpath(),
        main_class,
    ]


class Kafka(Service):
    name = "kafka"

    def __init__(self, java_options: Sequence[str] = QUICK_START) -> None:
        super().__init__()
        self.java_options = java_options
        self.tls_port, self.sasl_port, self.controller_port = free_port(), free_port(), free_port()
        # Clients go where a broker tells them to, so a proxy needs a listener that gives the proxy's port as its own.
        self.proxy_port, self.behind_proxy_port = free_port(), free_port()
        self.cluster_id = f"trqTestCluster{self.port}AAA"
        self.brokers = f"{LOOPBACK}:{self.port}"
        self.tls_brokers = f"localhost:{self.tls_port}"
        self.sasl_brokers = f"{LOOPBACK}:{self.sasl_port}"
        self.proxy_brokers = f"{LOOPBACK}:{self.proxy_port}"

    def tls_options(self) -> dict[str, str]:
        """For `tls_brokers`, by librdkafka's names."""
        return self.sasl_options() | {
            "security.protocol": "sasl_ssl",
            "sasl.mechanism": "SCRAM-SHA-256",
            "ssl.ca.location": str(certificates().authority),
        }

    def sasl_options(self) -> dict[str, str]:
        """For `sasl_brokers`."""
        return {
            "security.protocol": "sasl_plaintext",
            "sasl.mechanism": "PLAIN",
            "sasl.username": USER,
            "sasl.password": PASSWORD,
        }

    def prepare(self) -> None:
        ports = {
            "OPEN": self.port,
            "TLS": self.tls_port,
            "SASL": self.sasl_port,
            "PROXIED": self.behind_proxy_port,
            "CONTROLLER": self.controller_port,
        }
        told = {"OPEN": self.brokers, "TLS": self.tls_brokers, "SASL": self.sasl_brokers, "PROXIED": self.proxy_brokers}
        login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
        lines = [
            "listeners=" + ",".join(f"{name}://{LOOPBACK}:{port}" for name, port in ports.items()),
            "advertised.listeners=" + ",".join(f"{name}://{address}" for name, address in told.items()),
            f"controller.quorum.voters=1@{LOOPBACK}:{self.controller_port}",
            f"listener.name.sasl.plain.sasl.jaas.config={login}",
        ]
        (self.directory / "server.properties").write_text("\n".join(lines) + SETTINGS)
        (self.directory / "keystore.pem").write_text(certificates().key.read_text() + certificates().server.read_text())
        options = ["--config", "server.properties", "--cluster-id", self.cluster_id]
        scram = ["--add-scram", f"SCRAM-SHA-256=[name={USER},password={PASSWORD}]"]
        output_of(*java("kafka.tools.StorageTool"), "format", *options, *scram, cwd=self.directory)

    def command(self) -> list[str | Path]:
        return [*java("kafka.Kafka", self.java_options), "server.properties"]

    def is_ready(self) -> bool:
        return "Kafka Server started" in self.log()
