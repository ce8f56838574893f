"""Services that are down, TLS, passwords, and where a password must never appear."""

import socket
import time
from contextlib import ExitStack
from http.client import HTTPConnection

import pytest

from programs import CHECKPOINT, add_words, client_options, kafka_of, numbered, store_at, word_count
from trq_services.credentials import PASSWORD, SECRET, certificates, user_in_url
from trq_services.runs import Trq, text
from trq_services.stores import PostgresStore, word_counts
from trq_services.system import LOOPBACK, free_port
from trq_services.topics import Topic

WRONG_PASSWORD = f"{SECRET}-wrong"


def check_no_secret(trq):
    """In what any run printed or wrote."""
    for file in trq.directory.rglob("*"):
        if file.is_file() and file.suffix != ".trq":
            assert SECRET.encode() not in file.read_bytes(), file


def inspect(trq, program, env):
    for command, *flags in [
        ["check"],
        ["status"],
        ["explain"],
        ["explain", "--plan", "logical", "--trace"],
        ["explain", "--format", "json"],
        ["explain", "--format", "dot"],
    ]:
        trq.run(program, *flags, command=command, env=env)


def metrics(port):
    connection = HTTPConnection(LOOPBACK, port, timeout=10)
    try:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    finally:
        connection.close()
    assert "trq_txid" in page
    return page


def check_all_fail(trq, programs):
    """They run side by side, each in a directory of its own. Returns their messages."""
    with ExitStack() as stack:
        runs = {}
        for name, program in programs.items():
            runner = stack.enter_context(Trq(trq.directory / name))
            add_words(runner, "a")
            runs[name] = runner.start(program), time.monotonic() + 10
        for name, (run, deadline) in runs.items():
            try:
                run.exits(1, within=max(0, deadline - time.monotonic()))
            except AssertionError as error:
                error.add_note(f"in the case {name}")
                raise
    check_no_secret(trq)
    return {name: run.stderr for name, (run, _) in runs.items()}


@pytest.mark.parametrize("is_listening", [False, True], ids=["refusing", "silent"])
def test_a_service_that_is_down_at_the_start_is_named_within_ten_seconds(trq, is_listening):
    with socket.socket() as server:
        server.bind((LOOPBACK, 0))
        if is_listening:
            # The system completes each connection, and nothing is ever read or written.
            server.listen(128)
        port = server.getsockname()[1]
        address, user = f"{LOOPBACK}:{port}", user_in_url(PASSWORD)
        programs = {
            "postgres": word_count(store_at(f"postgres://{user}{address}/db?sslmode=disable")),
            "postgres_tls": word_count(store_at(f"postgres://{user}{address}/db?sslmode=require")),
            "redis": word_count(store_at(f"redis://{user}{address}/0")),
            "redis_tls": word_count(store_at(f"rediss://{user}{address}/0?cacert={certificates().authority}")),
            "kafka_sampled": f'from kafka("{address}", "events")',
            "kafka_typed": f'{CHECKPOINT} from kafka("{address}", "events", schema: {{n: int}})',
            "kafka_sink": f'{CHECKPOINT} from range(3) | into kafka("{address}", "events")',
        }
        for name, message in check_all_fail(trq, programs).items():
            assert address in message, name


@pytest.mark.parametrize("written", ["in_the_program", "in_the_environment"])
def test_a_store_with_tls_and_a_password_that_is_never_shown(trq, store, written):
    env, port = {"STORE_URL": store.tls_url()}, free_port()
    in_environment = f'{store.server.name}(env("STORE_URL"))'
    program = word_count(store_at(store.tls_url()) if written == "in_the_program" else in_environment)
    add_words(trq, "a")
    run = trq.start(program, "--param=follow=true", "--serve", str(port), env=env)
    run.until("the first commit", lambda: word_counts(store))
    store.drop_connections()
    add_words(trq, "a")
    run.until("a commit on a new connection", lambda: word_counts(store) == {"a": 2})
    assert SECRET not in metrics(port)
    run.stop()
    inspect(trq, program, env)
    # This refusal shows the state as it is stored and as it is written.
    trq.start(program.replace("count() into", "longest = max(word) into"), env=env).exits(1, 2)
    check_no_secret(trq)
    dump = store.dump()
    assert b"counts" in dump
    assert SECRET.encode() not in dump
    assert SECRET.encode().hex().encode() not in dump


def test_a_record_for_another_store_holds_no_password(trq, store):
    add_words(trq, "a")
    trq.run(CHECKPOINT + word_count(store_at(store.tls_url())))
    assert word_counts(store) == {"a": 1}
    check_no_secret(trq)


def test_a_store_is_refused_for_a_wrong_password_authority_or_name(trq, store):
    urls = {
        "password": store.tls_url(WRONG_PASSWORD),
        "authority": store.tls_url(authority=certificates().stranger),
        "name": store.tls_url(host=LOOPBACK),
    }
    messages = check_all_fail(trq, {name: word_count(store_at(url)) for name, url in urls.items()})
    assert "password" in messages["password"].lower()
    assert "certificate" in messages["authority"].lower()
    assert "certificate" in messages["name"].lower()
    assert word_counts(store) == {}


def test_the_sslmodes_of_postgres(trq, postgres):
    """This user is let in only with TLS, and the certificate does not name this host."""
    store = PostgresStore(postgres)
    for mode in ["prefer", "require", "verify-ca"]:
        add_words(trq, mode)
        trq.run(word_count(store_at(store.tls_url(host=LOOPBACK, mode=mode))))
    assert word_counts(store) == {"prefer": 1, "require": 1, "verify-ca": 1}
    urls = {
        "disable": store.tls_url(mode="disable"),
        "verify-ca": store.tls_url(mode="verify-ca", authority=certificates().stranger),
    }
    check_all_fail(trq, {name: word_count(store_at(url)) for name, url in urls.items()})


@pytest.mark.parametrize(
    "template",
    [
        'state s = postgres("postgres://trq:{0}@{1}/db"); from range(3) | filter no_such_field',
        'state s = postgres("postgres://trq:{0}@{1}/db?sslmode=wrong"); from range(3) | partition_persist s by n',
        'state s = redis("redis://trq:{0}@{1}/not-a-number"); from range(3) | partition_persist s by n',
        'state s = redis("redis://trq:{0}@{1}/0" oops',
        'from kafka("{1}", "t", options: {{`sasl.password`: "{0}", `no.such.option`: "1"}})',
    ],
    ids=["same_line", "postgres_url", "redis_url", "syntax", "kafka_option"],
)
def test_an_error_that_quotes_the_program_hides_the_password(trq, template):
    with socket.socket() as refusing:
        refusing.bind((LOOPBACK, 0))
        trq.start(template.format(SECRET, f"{LOOPBACK}:{refusing.getsockname()[1]}")).exits(1, 2)
    check_no_secret(trq)


@pytest.mark.parametrize("listener", ["scram_over_tls", "plain_sasl"])
def test_kafka_with_a_password_that_is_never_shown(trq, kafka, listener):
    source, sink, port, env = Topic(kafka), Topic(kafka), free_port(), {"KAFKA_PASSWORD": PASSWORD}
    is_tls = listener == "scram_over_tls"
    brokers, options = (
        (kafka.tls_brokers, kafka.tls_options()) if is_tls else (kafka.sasl_brokers, kafka.sasl_options())
    )
    program = f"""
        {CHECKPOINT}
        from {kafka_of(source, client_options(options, sasl_password='env("KAFKA_PASSWORD")'), brokers=brokers)}
        | into {kafka_of(sink, client_options(options), brokers=brokers)}
    """
    source.write(numbered(5))
    run = trq.start(program, "--serve", str(port), env=env)
    run.until("the rows", lambda: sink.rows() == numbered(5))
    assert SECRET not in metrics(port)
    run.stop()
    inspect(trq, program, env)
    check_no_secret(trq)
    commits = list(kafka.directory.glob("data/_trq_commits-*/*.log"))
    assert commits
    assert not any(SECRET.encode() in segment.read_bytes() for segment in commits)


def test_kafka_is_refused_for_a_wrong_password_authority_or_name(trq, kafka):
    topic = Topic(kafka)
    topic.write(numbered(1))
    tls, wrong = kafka.tls_options(), text(WRONG_PASSWORD)
    cases = {
        "scram": (kafka.tls_brokers, client_options(tls, sasl_password=wrong)),
        "plain": (kafka.sasl_brokers, client_options(kafka.sasl_options(), sasl_password=wrong)),
        "authority": (kafka.tls_brokers, client_options(tls, ssl_ca_location=text(str(certificates().stranger)))),
        "name": (f"{LOOPBACK}:{kafka.tls_port}", client_options(tls)),
    }
    programs = {
        name: f"from {kafka_of(topic, 'follow: false', options, brokers=brokers)}"
        for name, (brokers, options) in cases.items()
    }
    for name, message in check_all_fail(trq, programs).items():
        assert ("authentication" if name in ["scram", "plain"] else "certificate") in message.lower(), name
