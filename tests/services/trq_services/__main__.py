"""`.ci/services up`: starts the services, says where they are, and waits for a signal."""

import shlex
import signal
import sys
from contextlib import suppress

from . import HarnessError, Kafka, Postgres, Redis
from .credentials import PASSWORD, USER, certificates
from .install import kafka_classpath, postgres_programs, redis_programs
from .kafka import FULL_SPEED


def main() -> None:
    for ending in [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, signal.default_int_handler)
    with Postgres() as postgres, Redis() as redis, Kafka(FULL_SPEED) as kafka:
        variables = {
            "KAFKA": kafka.brokers,
            "KAFKA_TLS": kafka.tls_brokers,
            "KAFKA_SASL": kafka.sasl_brokers,
            "KAFKA_CLASSPATH": kafka_classpath(),
            "POSTGRES": postgres.url(),
            "POSTGRES_TLS": postgres.tls_url(),
            "POSTGRES_BIN": postgres_programs(),
            "REDIS": redis.url(),
            "REDIS_TLS": redis.tls_url(),
            "REDIS_BIN": redis_programs(),
            "CA": certificates().authority,
            "USER": USER,
            "PASSWORD": PASSWORD,
        }
        for name, value in variables.items():
            print(f"export TRQ_TEST_{name}={shlex.quote(str(value))}")
        print("# ready", flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    try:
        with suppress(KeyboardInterrupt):
            main()
    except (HarnessError, OSError) as error:
        sys.exit(f"error: {error}")
