"""PostgreSQL as its own manual describes it: certificates, libpq's options, replicas, views, and limits on tables."""

import json
import socket
from urllib.parse import quote

import pytest

from programs import add_words, store_at, word_count
from trq_services import Postgres
from trq_services.credentials import PASSWORD, USER, certificates
from trq_services.install import postgres_programs
from trq_services.postgres import ACCESS
from trq_services.proxy import Proxy
from trq_services.stores import PostgresStore, word_counts
from trq_services.system import LOOPBACK, HarnessError, output_of, wait_for

AUTHORITY = "basicConstraints=critical,CA:TRUE"


@pytest.fixture(scope="module")
def server():
    """One that tests may reconfigure."""
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """A folder of NAME.crt and NAME.key. A certificate with no extension is of version 1, as the manual's are."""
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, subject, issuer=None, *extensions, days=30, key="ec -pkeyopt ec_paramgen_curve:P-256"):
        request = f"req -new -nodes -newkey {key} -keyout {name}.key -out {name}.csr -subj /CN={subject}"
        output_of("openssl", *request.split(), cwd=folder)
        signer = f"-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial" if issuer else f"-signkey {name}.key"
        if extensions:
            (folder / "extensions").write_text("\n".join(extensions))
            signer += " -extfile extensions"
        sign = f"x509 -req -in {name}.csr -text -days {days} {signer} -out {name}.crt"
        output_of("openssl", *sign.split(), cwd=folder)

    make("self_signed", "localhost", None, AUTHORITY, key="rsa:2048")
    make("self_signed_v1", "localhost", key="rsa:2048")
    make("by_address", LOOPBACK)
    make("root", "root", None, AUTHORITY, key="rsa:2048")
    make("same_name", "root", None, AUTHORITY, key="rsa:2048")
    make("leaf", "localhost", "root")
    make("intermediate", "intermediate", "root", AUTHORITY)
    make("deep_leaf", "localhost", "intermediate")
    make("expired", "localhost", "root", days=-1)
    make("client_of_root", USER, "root")
    make("by_a_leaf", "localhost", "client_of_root")
    make("other_name", "localhost", "root", "subjectAltName=DNS:elsewhere.test")
    make("for_clients", "localhost", "root", "extendedKeyUsage=clientAuth")
    make("constrained", "constrained", None, AUTHORITY, "nameConstraints=permitted;DNS:elsewhere.test")
    make("outside", "localhost", "constrained")
    make("p521", "localhost", key="ec -pkeyopt ec_paramgen_curve:P-521")
    return folder


def serve(server, pems, *chain, **settings):
    certificate = server.install("own.crt", *(pems / f"{name}.crt" for name in chain))
    key = server.install("own.key", pems / f"{chain[0]}.key")
    server.reconfigure(ssl_cert_file=certificate, ssl_key_file=key, **settings)


def url_of(server, options, host="localhost", port=None):
    """This user is let in only with TLS."""
    return f"postgres://{USER}:{quote(PASSWORD, safe='')}@{host}:{port or server.port}/{USER}?{options}"


def connect(trq, url):
    add_words(trq)
    return trq.start(word_count(store_at(url)), command="status")


def psql_connects(url):
    try:
        output_of(postgres_programs() / "psql", "--no-psqlrc", "--command", "SELECT", url)
    except HarnessError:
        return False
    return True


@pytest.mark.parametrize("version", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize(
    ("chain", "root"),
    [
        ("self_signed", "self_signed"),
        ("self_signed_v1", "self_signed_v1"),
        ("leaf", "root"),
        ("deep_leaf intermediate", "root"),
    ],
)
def test_the_certificates_of_the_manual_connect_as_with_psql(trq, server, pems, chain, root, version):
    serve(server, pems, *chain.split(), ssl_max_protocol_version=version)
    cases = [
        ("sslmode=allow", "localhost", True),
        ("sslmode=prefer", "localhost", True),
        ("sslmode=require&channel_binding=require", "localhost", True),
        (f"sslmode=verify-ca&sslrootcert={pems}/{root}.crt", LOOPBACK, True),
        (f"sslmode=verify-full&sslrootcert={pems}/{root}.crt", "localhost", True),
        (f"sslmode=verify-full&sslrootcert={pems}/{root}.crt", LOOPBACK, False),
        (f"sslmode=verify-ca&sslrootcert={pems}/same_name.crt", "localhost", False),
        (f"sslmode=require&sslrootcert={pems}/expired.crt", "localhost", False),
    ]
    for options, host, connects in cases:
        url = url_of(server, options, host)
        assert psql_connects(url) == connects, options
        assert connects != ("certificate" in connect(trq, url).exits(0 if connects else 1).stderr)
    assert "sslrootcert=FILE" in connect(trq, url_of(server, "sslrootcert=system")).exits(1).stderr


def test_an_address_in_the_common_name(trq, server, pems):
    serve(server, pems, "by_address")
    options = f"sslmode=verify-full&sslrootcert={pems}/by_address.crt"
    connect(trq, url_of(server, options, LOOPBACK)).exits(0)
    connect(trq, url_of(server, options)).exits(1)


@pytest.mark.parametrize(
    ("chain", "root", "reason"),
    [
        ("expired", "root", "expired"),
        ("deep_leaf", "root", "not signed by"),
        ("self_signed", "self_signed_v1", "not signed by"),
        ("by_a_leaf client_of_root", "root", "no authority"),
        ("other_name", "root", "elsewhere.test"),
        ("for_clients", "root", "not for servers"),
        ("outside", "constrained", "subjectAltName"),
        ("p521", "p521", "P-256"),
    ],
)
def test_a_wrong_certificate_is_refused_with_the_reason(trq, server, pems, chain, root, reason):
    serve(server, pems, *chain.split())
    url = url_of(server, f"sslmode=verify-full&sslrootcert={pems}/{root}.crt")
    assert reason in connect(trq, url).exits(1).stderr


def test_the_signature_of_the_handshake_is_checked_for_version_1(trq, server, pems):
    serve(server, pems, "self_signed_v1", ssl_max_protocol_version="TLSv1.2")

    def spoil_signature(data):
        """In TLS 1.2 it comes just before the message ServerHelloDone."""
        before, done, after = data.partition(bytes.fromhex("16030300040e000000"))
        return before[:-1] + bytes([before[-1] ^ 1]) + done + after if done else data

    with Proxy(server.port) as proxy:
        url = url_of(server, "sslmode=require", port=proxy.port)
        connect(trq, url).exits(0)
        proxy.rewrite_answer = spoil_signature
        assert "BadSignature" in connect(trq, url).exits(1).stderr


def test_a_client_certificate_of_version_1(trq, server, pems):
    access = ACCESS.replace("scram-sha-256", "cert")
    serve(server, pems, "leaf", access=access, ssl_ca_file=server.install("ca.crt", pems / "root.crt"))
    options = f"sslmode=require&sslcert={pems}/client_of_root.crt&sslkey={pems}/"
    connect(trq, url_of(server, f"{options}client_of_root.key")).exits(0)
    assert "is not the key" in connect(trq, url_of(server, f"{options}leaf.key")).exits(1).stderr
    connect(trq, url_of(server, "sslmode=require")).exits(1)


def test_a_user_who_is_let_in_only_without_tls_and_a_socket(trq, server):
    access = ACCESS.replace("hostssl", "hostnossl") + "local all postgres trust\n"
    server.reconfigure(access, unix_socket_directories=server.directory)
    for mode, status in [("prefer", 0), ("allow", 0), ("require", 1)]:
        connect(trq, url_of(server, f"sslmode={mode}")).exits(status)
    for url in [
        f"postgres:///postgres?user=postgres&host={server.directory}&port={server.port}&sslmode=require",
        f"postgres://postgres@{quote(str(server.directory), safe='')}:{server.port}",
    ]:
        connect(trq, url).exits(0)


def test_the_options_of_libpq(trq, postgres):
    for options in [
        "application_name=it's%20%5C&fallback_application_name=x&connect_timeout=10&client_encoding=utf8",
        "keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=4&tcp_user_timeout=9000",
        "gssencmode=disable&sslcompression=0&sslsni=0&krbsrvname=postgres&sslcert=&ssl=true",
        "ssl_min_protocol_version=TLSv1.3&target_session_attrs=primary&channel_binding=prefer",
        "target_session_attrs=prefer-standby&load_balance_hosts=random",
        f"hostaddr={LOOPBACK}&sslmode=verify-full&sslrootcert={certificates().authority}",
    ]:
        connect(trq, url_of(postgres, options)).exits(0)
    for options in [
        "gssencmode=require",
        "client_encoding=LATIN1",
        "service=x",
        "sslcrl=x",
        "connect_timeout=soon",
        "no_such_option=1",
    ]:
        assert f"`{options.split('=')[0]}`" in connect(trq, url_of(postgres, options)).exits(1).stderr
    assert "read only" in connect(trq, url_of(postgres, "target_session_attrs=standby")).exits(1).stderr


def test_options_override_the_url_and_a_password_file_is_read(trq, postgres):
    store, passfile = PostgresStore(postgres), trq.directory / "passwords"
    passfile.write_text(f"# a\nother:*:*:*:wrong\nlocalhost:{postgres.port}:*:{USER}:{PASSWORD}\n*:*:*:*:wrong\n")
    options = f"host=localhost&port={postgres.port}&dbname={store.database}&user={USER}&passfile={passfile}"
    passfile.chmod(0o644)
    assert "chmod 600" in connect(trq, f"postgres://?{options}").exits(1).stderr
    passfile.chmod(0o600)
    add_words(trq, "a")
    run = trq.start(
        word_count(store_at(f"postgres://nobody@{LOOPBACK}:{postgres.port}/none?{options}&application_name=mine")),
        "--param=follow=true",
    )
    run.until("the first commit", lambda: word_counts(store))
    assert store.psql("SELECT DISTINCT usename FROM pg_stat_activity WHERE application_name = 'mine'") == USER
    run.stop()


def test_connect_timeout(trq):
    with socket.create_server((LOOPBACK, 0)) as silent:
        url = f"postgres://me@{LOOPBACK}:{silent.getsockname()[1]}/db?connect_timeout=1"
        assert "within 1 s" in connect(trq, url).exits(1, within=6).stderr


def nested(store):
    return f"""
        state latest = {store_at(store.url())};
        from jsonl("in.jsonl", schema: {{k: int, tags: [string], at: {{zebra: float, a: [float], m: string}}}})
        | partition_persist latest by k;
        query stored() = from latest;
    """


def test_lists_and_records_stay_exact_and_reach_a_logical_replica(trq, server):
    server.reconfigure(wal_level="logical")
    store, replica = PostgresStore(server), PostgresStore(server)
    trq.append("in.jsonl", [{"k": 1, "tags": ["old"]}])
    trq.run(nested(store))
    replica.load(output_of(postgres_programs() / "pg_dump", "--schema-only", "--table=latest", store.url()))
    store.psql("CREATE PUBLICATION states FOR TABLE latest")
    store.psql("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')")
    replica.psql(f"CREATE SUBSCRIPTION copy CONNECTION '{store.url()}' PUBLICATION states WITH (create_slot = false)")
    wait_for("the copy", lambda: replica.rows("latest"), 30)

    tags = ["new", "a\0b", "\uffff0", "\\u0000", '"-0.0,', "-0.0]"]
    row = {"k": 1, "tags": tags, "at": {"zebra": -0.0, "a": [1e300, -0.0, 5e-324, -0.01], "m": "é"}}
    trq.append("in.jsonl", [row])
    trq.run(nested(store))
    stored = trq.run(nested(store), "stored", "--format", "jsonl", command="query").stdout
    assert json.dumps(json.loads(stored)) == json.dumps(row)
    wait_for("the update", lambda: replica.psql("SELECT tags->>0 FROM latest") == "new", 30)
    replica.psql("DROP SUBSCRIPTION copy")


def test_a_table_with_json_columns_keeps_them(trq, postgres):
    store = PostgresStore(postgres)
    trq.append("in.jsonl", [{"k": 1, "tags": ["old"]}])
    trq.run(nested(store))
    store.psql("ALTER TABLE latest ALTER tags TYPE json, ALTER at TYPE json")
    row = {"k": 1, "tags": ["a\0b", "\uffff0"], "at": None}
    trq.append("in.jsonl", [row])
    trq.run(nested(store))
    assert store.rows("latest") == [row]
    assert json.loads(trq.run(nested(store), "stored", "--format", "jsonl", command="query").stdout) == row


def test_a_view_outlives_a_reset(trq, postgres):
    store = PostgresStore(postgres)
    program = word_count(store_at(store.url()))
    add_words(trq, "a", "a")
    trq.run(program)
    store.psql("CREATE VIEW frequent AS SELECT word, count FROM counts WHERE count > 1")
    for _ in range(2):
        trq.run(program, "--yes", command="reset")
        assert store.psql("SELECT * FROM frequent") == ""
        trq.run(program)
        assert store.psql("SELECT * FROM frequent") == "a|2"
    assert store.psql("SELECT count(*) FROM pg_indexes WHERE tablename = 'counts'") == "1"

    trq.run(program, "--yes", command="reset")
    changed = program.replace("count() into", "last = max(word) into")
    assert "view frequent" in trq.start(changed).exits(1).stderr
    store.psql("DROP VIEW frequent")
    trq.run(changed)
    assert store.rows("counts") == [{"word": "a", "last": "a"}]


@pytest.mark.parametrize(
    ("keys", "values", "value", "refusal"),
    [
        (32, 1, 1, None),
        (33, 1, 1, "33 keys"),
        (1, 1016, 1, None),
        (1, 1017, 1, "8168 bytes"),
        (1, 1599, True, None),
        (1, 1600, True, "1601 columns"),
    ],
)
def test_the_limits_of_a_table_are_checked_before_a_batch(trq, postgres, keys, values, value, refusal):
    store, names = PostgresStore(postgres), [f"k{n}" for n in range(keys)]
    trq.append("in.jsonl", [dict.fromkeys(names, 1) | {f"v{n}": value for n in range(values)}])
    run = trq.start(f"""
        state wide = {store_at(store.url())};
        let all = from jsonl("in.jsonl");
        from all | partition_persist wide by {", ".join(names)};
        from all | project k0;
    """).exits(1 if refusal else 0, within=60)
    if refusal:
        assert refusal in run.stderr
        assert run.stdout == ""
    else:
        assert len(store.rows("wide")) == 1


def test_a_row_that_turns_out_too_large_is_explained(trq, postgres):
    trq.append("in.jsonl", [{"k": 1} | {f"v{n}": "twenty bytes of text" for n in range(500)}])
    program = (
        f'state wide = {store_at(PostgresStore(postgres).url())}; from jsonl("in.jsonl") | partition_persist wide by k'
    )
    assert "into one record" in trq.start(program).exits(1).stderr
