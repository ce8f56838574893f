"""The programs in examples/services/, and the one that opens each service's page, do what is said of them."""

import re
import shutil

import pytest

from trq_services.runs import text
from trq_services.stores import PostgresStore, RedisStore, word_counts
from trq_services.system import ROOT
from trq_services.topics import Topic

EXAMPLES = ROOT / "examples"
NINTH_ORDER = "9,2024-03-13,Ada,Lyon,mug,2,8.0,\n"


def example(name):
    return (EXAMPLES / "services" / f"{name}.trq").read_text()


def params(**values):
    return [f"--param={name}={value}" for name, value in values.items()]


@pytest.fixture
def orders(trq):
    return shutil.copytree(EXAMPLES / "data", trq.directory / "examples" / "data") / "orders.csv"


def test_every_example_is_run_here():
    assert {path.stem for path in EXAMPLES.glob("services/*.trq")} == {"kafka", "postgres", "redis", "word_count"}


def test_clicks_are_counted_by_the_minute(trq, kafka):
    clicks, totals = Topic(kafka), Topic(kafka)
    times = ["09:00:12", "09:00:40", "09:01:10"]
    clicks.write([b"not JSON", *({"at": f"2024-03-01T{time}Z", "page": "/home"} for time in times)])
    flags = params(brokers=kafka.brokers, clicks=clicks.name, totals=totals.name)

    run = trq.start(example("kafka"), *flags)
    first = {"window_start": "2024-03-01T09:00:00Z", "window_end": "2024-03-01T09:01:00Z", "page": "/home", "clicks": 2}
    assert run.until("the first minute", totals.rows) == [first]
    run.stop()

    trq.run(example("kafka"), *flags, "--drain")
    assert [row["clicks"] for row in totals.rows()] == [2, 1]
    assert [row["text"] for row in trq.read("examples/state/rejects.jsonl")] == ["not JSON"]


def test_cities_are_kept_in_postgres(trq, postgres, orders):
    store = PostgresStore(postgres)
    program, env = example("postgres"), {"DATABASE_URL": store.url()}
    trq.run(program, env=env)
    assert store.psql("SELECT * FROM cities ORDER BY city").split() == ["Lyon|3|8", "Oslo|2|4", "Porto|3|10"]
    orders.write_text(orders.read_text() + NINTH_ORDER)
    trq.run(program, env=env)
    assert trq.run(program, "city", "Lyon", command="query", env=env).stdout == "city,orders,units\nLyon,4,10\n"


def test_sales_are_kept_in_redis(trq, redis, orders):
    store = RedisStore(redis)
    program, env = example("redis"), {"REDIS_URL": store.url()}
    trq.run(program, env=env)
    assert store.cli("HGET", "sold", "mug") == '{"orders":2,"units":8}'
    orders.write_text(orders.read_text() + NINTH_ORDER)
    trq.run(program, env=env)
    assert trq.run(program, "top", "1", command="query", env=env).stdout == "item,orders,units\nmug,3,10\n"


def test_the_word_count_goes_on_and_answers_its_query(trq, kafka, redis):
    topic, store = Topic(kafka), RedisStore(redis)
    program, env = example("word_count"), {"REDIS_URL": store.url()}
    flags = params(brokers=kafka.brokers, topic=topic.name)
    for sentence in [b"to be or not", b"to be"]:
        topic.write([sentence])
        trq.run(program, *flags, "--drain", env=env)
    assert word_counts(store) == {"to": 2, "be": 2, "or": 1, "not": 1}
    assert trq.run(program, *flags, "total", "not to go", command="query", env=env).stdout == "n\n3\n"


@pytest.mark.usefixtures("orders")
@pytest.mark.parametrize("page", ["kafka", "postgres", "redis"])
def test_the_first_program_of_a_page_runs(trq, kafka, postgres, redis, page):
    program = re.findall(r"```trq\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)[0]
    requests, failures = Topic(kafka), Topic(kafka)
    requests.write([{"host": "a", "status": 200}, {"host": "b", "status": 503}])
    stand_ins = {
        "one:9092,two:9092": kafka.brokers,
        "requests": requests.name,
        "failures": failures.name,
        "orders/*.csv": "examples/data/orders.csv",
    }
    for shown, real in stand_ins.items():
        program = program.replace(text(shown), text(real))
    assert "9092" not in program.replace(kafka.brokers, "")
    tables, hashes = PostgresStore(postgres), RedisStore(redis)
    trq.run(program, "--drain", env={"DATABASE_URL": tables.url(), "REDIS_URL": hashes.url()})
    written = {"kafka": failures.rows(), "postgres": tables.rows("cities"), "redis": hashes.rows("sold", "item")}
    assert written[page]
