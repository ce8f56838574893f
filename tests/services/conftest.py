"""Each service starts when a test first needs it, and is shared by the tests, which therefore run one at a time."""

import signal

import pytest

from trq_services import Kafka, Postgres, Redis
from trq_services.runs import Trq, binary
from trq_services.soak import KILLS, SEED
from trq_services.stores import PostgresStore, RedisStore


def pytest_configure():
    # As Ctrl-C does, these then run the fixtures' ends, which stop the services.
    for ending in [signal.SIGTERM, signal.SIGHUP]:
        signal.signal(ending, signal.default_int_handler)


def pytest_report_header():
    return f"TRQ_KILLS={KILLS} TRQ_SEED={SEED}"


def service_fixtures(kind):
    @pytest.fixture(scope="session", name=f"shared_{kind.name}")
    def shared():
        with kind() as service:
            yield service

    @pytest.fixture(name=kind.name)
    def running(request):
        """Even if an earlier test failed while it was down."""
        service = request.getfixturevalue(f"shared_{kind.name}")
        service.start()
        return service

    return shared, running


shared_kafka, kafka = service_fixtures(Kafka)
shared_postgres, postgres = service_fixtures(Postgres)
shared_redis, redis = service_fixtures(Redis)


@pytest.fixture(params=["postgres", "redis"])
def store(request):
    kind = {"postgres": PostgresStore, "redis": RedisStore}[request.param]
    return kind(request.getfixturevalue(request.param))


@pytest.fixture
def trq(tmp_path):
    binary()
    with Trq(tmp_path) as runner:
        yield runner
