"""Sources and sinks in a real MinIO, and files on the web."""

import itertools
import json
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from programs import CHECKPOINT, by_n, numbered
from s3_servers import KEY, SECRET, Minio, proxy_to, web_server
from trq_services import soak
from trq_services.runs import binary, whole_rows
from trq_services.system import free_port

FORMATS = ["csv", "jsonl", "parquet", "arrow", "avro"]
SINK_OPTIONS = {"plain": "", "partitioned": ", partition_by: k", "rolled": ", partition_by: k, roll: 1h"}
BUCKET_NUMBERS = itertools.count()


class Bucket:
    def __init__(self, client):
        self.client, self.name = client, f"bucket-{next(BUCKET_NUMBERS)}"
        self.url = f"s3://{self.name}"
        client.create_bucket(Bucket=self.name)

    def put(self, key, rows):
        self.client.put_object(Bucket=self.name, Key=key, Body=jsonl(rows))

    def get(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def hidden(self, prefix=""):
        return [key for key in self.keys(prefix) if "/." in key]

    def visible(self, prefix):
        """The rows that another reader finds in a `jsonl` sink, in which no object may be partial."""
        rows = []
        for key in (key for key in self.keys(prefix) if "/." not in key):
            content = self.get(key)
            assert key.endswith(".jsonl")
            assert content.endswith(b"\n"), key
            keys = dict(folder.split("=") for folder in key.split("/") if "=" in folder)
            rows += [row | keys for row in whole_rows(content)]
        return by_n(rows)


def jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def keyed(*bounds):
    return [{"n": n, "k": "ab"[n % 2]} for n in range(*bounds)]


def padded(count):
    """Of about a kilobyte each, which hardly compresses."""
    draw = random.Random(1)
    return [{"n": n, "pad": draw.randbytes(500).hex()} for n in range(count)]


@pytest.fixture(scope="module")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture(scope="module")
def client(minio):
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    return boto3.client("s3", endpoint_url=f"http://127.0.0.1:{minio.port}", region_name="us-east-1", **keys)


@pytest.fixture(autouse=True)
def _environment(minio, monkeypatch, tmp_path):
    """Every run has an endpoint and keys, so none asks for an instance's credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{minio.port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    # A killed run leaves its spools.
    (tmp_path / "spools").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "spools"))


@pytest.fixture
def bucket(client):
    return Bucket(client)


@pytest.fixture
def proxy(minio, monkeypatch, _environment):
    with proxy_to(minio) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        yield server


@pytest.mark.parametrize("path", ["a b/é+%.{}", "folder/"])
@pytest.mark.parametrize("kind", FORMATS)
def test_a_format_is_written_and_read_back(trq, bucket, kind, path):
    rows, path = keyed(100), path.format(kind)
    trq.append("in.jsonl", rows)
    trq.run(f'from jsonl("in.jsonl") | into {kind}("{bucket.url}/{path}")')
    [key] = bucket.keys()
    assert key.startswith(path)
    assert trq.rows(f'from {kind}("{bucket.url}/{path}")') == rows
    assert not list((trq.directory / "spools").iterdir())


@pytest.mark.parametrize("name", ["a.log", "a.log.gz", "a.log.zst"])
def test_lines_are_written_and_read_back(trq, bucket, name):
    rows = [{"line": "one"}, {"line": "two"}]
    trq.append("in.jsonl", rows)
    trq.run(f'from jsonl("in.jsonl") | into lines("{bucket.url}/{name}")')
    assert (bucket.get(name) == b"one\ntwo\n") == (name == "a.log")
    assert trq.rows(f'from lines("{bucket.url}/{name}")') == rows


def test_globs(trq, bucket):
    for n, key in enumerate(["d/a1.jsonl", "d/a2.jsonl", "d/b.txt", "d/e/a3.jsonl", "d/.hidden.jsonl", "dd/a4.jsonl"]):
        bucket.put(key, [{"n": n}])
    matches = {"d/*.jsonl": [0, 1], "d/a[2-9].jsonl": [1], "*/a?.jsonl": [0, 1, 5], "d/**/*.jsonl": [0, 1, 3]}
    for glob, numbers in matches.items():
        assert [row["n"] for row in by_n(trq.rows(f'from jsonl("{bucket.url}/{glob}")'))] == numbers, glob


def test_a_listing_is_paged(trq, bucket):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: bucket.put(f"in/{n:04}.jsonl", [{"n": n}]), range(1010)))
    assert trq.rows(f'from jsonl("{bucket.url}/in/")') == numbered(1010)


def test_a_large_object_is_uploaded_in_parts(trq, bucket, proxy):
    trq.append("in.jsonl", rows := padded(10_000))
    trq.run(f'from jsonl("in.jsonl") | into jsonl("{bucket.url}/big.jsonl")')
    assert sum("partNumber=" in request.target for request in proxy.requests) > 1
    assert whole_rows(bucket.get("big.jsonl")) == rows
    assert trq.rows(f'from jsonl("{bucket.url}/big.jsonl")') == rows


def test_parquet_fetches_only_what_it_needs(trq, bucket, proxy):
    trq.append("in.jsonl", padded(8000))
    trq.run(f'from jsonl("in.jsonl") | into parquet("{bucket.url}/a.parquet")')
    proxy.requests.clear()
    assert trq.rows(f'from parquet("{bucket.url}/a.parquet") | aggregate n = sum(n)') == [{"n": sum(range(8000))}]
    assert sum(request.answered_bytes for request in proxy.requests) < len(bucket.get("a.parquet")) / 4


def test_pruned_folders_are_not_listed(trq, bucket, proxy):
    for day, hour in itertools.product(range(1, 6), range(2)):
        bucket.put(f"t/day={day}/hour={hour}/a.jsonl", [{"n": day * 10 + hour}])
    rows = trq.rows(f'from jsonl("{bucket.url}/t/") | filter day == 3')
    assert rows == [{"n": 30, "day": 3, "hour": 0}, {"n": 31, "day": 3, "hour": 1}]
    # The first and the last folder are sampled for the fields.
    assert not [request for request in proxy.requests if "day=2" in request.target or "day=4" in request.target]
    listings = [request.target for request in proxy.requests if "list-type" in request.target]
    assert not [listing for listing in listings if "delimiter=" not in listing and "max-keys=" not in listing]


@pytest.mark.parametrize("fault", ["throttle", "lose_request", "lose_answer", "cut_answer"])
@pytest.mark.parametrize("count", [10, 9000], ids=["small", "multipart"])
def test_faults_are_retried(trq, bucket, proxy, fault, count):
    seen = set()

    def spoil_the_first_of_each(request):
        # Until the server has answered once, it may be a wrong address.
        kind = (request.method, request.target.partition("?")[2][:8])
        if not proxy.requests or kind in seen:
            return None
        seen.add(kind)
        return fault

    proxy.fault = spoil_the_first_of_each
    bucket.put("in/a.jsonl", rows := padded(count))
    trq.run(f'{CHECKPOINT} from jsonl("{bucket.url}/in/") | into jsonl("{bucket.url}/out/")')
    assert {request.method for request in proxy.requests if request.fault} >= {"GET", "HEAD", "PUT"}
    assert bucket.visible("out/") == rows
    assert not bucket.hidden()


def test_a_tracked_source_takes_each_object_once(trq, bucket):
    program = f'{CHECKPOINT} from jsonl("{bucket.url}/in/*.jsonl") | into jsonl("out.jsonl")'
    for key, rows in [("m", numbered(2)), ("n", numbered(2))]:
        bucket.put(f"in/{key}.jsonl", rows)
    for _ in range(2):
        trq.run(program)
        assert trq.read("out.jsonl") == numbered(2) * 2
    # It is equal to the others, and sorts before them.
    bucket.put("in/a.jsonl", numbered(2))
    bucket.client.delete_object(Bucket=bucket.name, Key="in/m.jsonl")
    for _ in range(2):
        trq.run(program)
        assert trq.read("out.jsonl") == numbered(2) * 3


def test_a_followed_source_polls_and_outlasts_a_restart(trq, bucket, minio):
    source = f'jsonl("{bucket.url}/in/", schema: {{n: int}}, follow: true, every: 100ms)'
    run = trq.start(f'{CHECKPOINT} from {source} | into jsonl("out.jsonl")')
    for n in range(3):
        if n == 2:
            minio.restart()
        bucket.put(f"in/{9 - n}.jsonl", [{"n": n}])
        run.until(f"row {n}", lambda n=n: len(trq.read("out.jsonl")) > n)
    run.stop()
    assert trq.read("out.jsonl") == numbered(3)


def assert_no_row_twice(rows):
    assert len({row["n"] for row in rows}) == len(rows)


@pytest.mark.parametrize("options", SINK_OPTIONS.values(), ids=SINK_OPTIONS)
def test_a_sink_is_exactly_once_at_every_crash_point(trq, bucket, options):
    if b"TRQ_CRASH_AT" not in binary().read_bytes():
        pytest.skip("only a debug build has crash points")
    trq.append("in.jsonl", keyed(4))
    steps = []
    for point in itertools.count(1):
        sink = f'jsonl("{bucket.url}/{point}/"{options})'
        program = f'checkpoint sqlite("{point}.db"); from jsonl("in.jsonl") | into {sink}'
        run = trq.start(program, env={"TRQ_CRASH_AT": str(point)}).exits(0, -signal.SIGKILL)
        if run.process.returncode == 0:
            break
        steps.append(run.stderr)
        assert_no_row_twice(bucket.visible(f"{point}/"))
        trq.run(program)
        assert bucket.visible(f"{point}/") == keyed(4), steps[-1]
        assert not bucket.hidden(f"{point}/"), steps[-1]
    assert any("copied a staged object" in step for step in steps)


@pytest.mark.parametrize("options", SINK_OPTIONS.values(), ids=SINK_OPTIONS)
def test_a_sink_is_exactly_once_under_kills(trq, bucket, proxy, options):
    source = f'jsonl("{bucket.url}/in/", schema: {{n: int, k: string}}, follow: true, every: 50ms)'
    program = f'{CHECKPOINT} from {source} | into jsonl("{bucket.url}/out/"{options.replace("1h", "50ms")})'
    draw, rounds = random.Random(soak.SEED), max(soak.KILLS // 4, 2)
    for number in range(rounds):
        bucket.put(f"in/{number}.jsonl", keyed(number * 10, number * 10 + 10))
        proxy.requests.clear()
        run = trq.start(program)
        # Once it writes, it is either recovering or in the midst of a commit.
        deadline = time.monotonic() + 30
        while not any(request.method == "PUT" for request in proxy.requests):
            assert run.is_alive(), run.stderr
            assert time.monotonic() < deadline, run.stderr
            time.sleep(0.002)
        time.sleep(0.2 * draw.random() ** 2)
        run.kill()
        assert_no_row_twice(bucket.visible("out/"))
    trq.run(program, "--drain")
    assert bucket.visible("out/") == keyed(rounds * 10)
    assert not bucket.hidden()


def test_a_failed_run_leaves_the_old_object(trq, bucket):
    bucket.put("a.jsonl", numbered(1))
    trq.append("in.jsonl", [*numbered(1000), {"n": "bad"}])
    trq.start(f'from jsonl("in.jsonl", schema: {{n: int}}) | into jsonl("{bucket.url}/a.jsonl")').exits(1)
    assert bucket.keys() == ["a.jsonl"]
    assert whole_rows(bucket.get("a.jsonl")) == numbered(1)


@pytest.mark.parametrize(
    "program",
    [
        'from jsonl("URL/in/a.jsonl")',
        'from jsonl("URL/in/*.jsonl")',
        'from jsonl("URL/in/", schema: {n: int}, follow: true)',
        'from jsonl("in.jsonl") | into jsonl("URL/out.jsonl")',
        CHECKPOINT + 'from jsonl("in.jsonl") | into jsonl("URL/out/")',
    ],
    ids=["object", "glob", "followed", "sink", "checkpointed"],
)
@pytest.mark.parametrize("mistake", ["bucket", "key", "secret", "port"])
def test_an_error_names_its_cause_and_no_secret(trq, bucket, program, mistake):
    bucket.put("in/a.jsonl", numbered(1))
    trq.append("in.jsonl", numbered(1))
    env, cause = {
        "bucket": ({}, "the bucket missing does not exist"),
        "key": ({"AWS_ACCESS_KEY_ID": "nobody"}, "InvalidAccessKeyId"),
        "secret": ({"AWS_SECRET_ACCESS_KEY": f"wrong-{SECRET}"}, "SignatureDoesNotMatch"),
        "port": ({"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}"}, "Connection refused"),
    }[mistake]
    url = "s3://missing" if mistake == "bucket" else bucket.url
    run = trq.start(program.replace("URL", url), env=env).exits(1, 2, within=5)
    assert cause in run.stderr
    assert url in run.stderr
    assert SECRET not in run.stdout + run.stderr


@pytest.mark.parametrize("has_ranges", [True, False], ids=["ranges", "no_ranges"])
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.gz", "a.parquet", "a.arrow", "a.avro"])
def test_a_file_on_the_web(trq, name, has_ranges):
    kind = name.split(".")[1]
    trq.append("in.jsonl", rows := keyed(2000))
    trq.run(f'from jsonl("in.jsonl") | into {kind}("{name}")')
    with web_server({f"/{name}": (trq.directory / name).read_bytes()}, has_ranges) as web:
        assert trq.rows(f'from {kind}("{web.url}/{name}?version=1")') == rows


def test_a_missing_file_on_the_web_shows_no_secret(trq):
    with web_server({}, has_ranges=True) as web:
        url = f"{web.url.replace('//', f'//user:{SECRET}@')}/a.csv?signature={SECRET}"
        run = trq.start(f'from csv("{url}")').exits(1, 2)
    assert "404" in run.stderr
    assert "a.csv" in run.stderr
    assert SECRET not in run.stderr


def test_a_cut_download_is_not_taken_for_the_whole_file(trq):
    with web_server({"/a.log": b"line\n" * 1000}, has_ranges=False, cuts=True) as web:
        run = trq.start(f'from lines("{web.url}/a.log") | aggregate count()').exits(1, 2)
    assert "a.log" in run.stderr


@pytest.mark.parametrize("checkpoint", ["", CHECKPOINT])
@pytest.mark.parametrize("options", ["", ", partition_by: k"])
def test_each_process_writes_objects_of_its_own(trq, bucket, checkpoint, options):
    rows = 'from range(90_000, batch: 50_000) | each k = if n % 2 == 0 then "a" else "b"'
    trq.run(f'{checkpoint} {rows} | into jsonl("{bucket.url}/out/"{options})', "--processes", "3", "--shared-sinks")
    assert any(key.endswith("_0002.jsonl") for key in bucket.keys("out/"))
    assert bucket.visible("out/") == keyed(90_000)
    assert not bucket.hidden()
