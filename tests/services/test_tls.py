"""TLS between processes, and for `--serve`."""

import json
import ssl
import urllib.request

import pytest

from clusters import all_exit, on_loopback, start, start_one
from trq_services.credentials import certificates
from trq_services.system import free_port

SHUFFLE = "from range(2_000_000) | group_by k = n % 500_000 | aggregate count() | aggregate keys = count()"


def flags_of(certificate):
    key, authority = certificate.with_suffix(".key"), certificates().authority
    return ["--tls-cert", str(certificate), "--tls-key", str(key), "--tls-ca", str(authority)]


def test_processes_work_together_over_tls(trq):
    runs = start(trq, SHUFFLE, on_loopback(3), *flags_of(certificates().peer))
    all_exit(runs, 0, 60)
    assert (runs[0].stdout, runs[0].stderr) == ("keys\n500000\n", "")


@pytest.mark.parametrize("odd", [0, 1])
@pytest.mark.parametrize("has_certificate", [True, False])
def test_a_process_that_the_authority_has_not_signed_cannot_join(trq, odd, has_certificate):
    hosts, flags = on_loopback(2), flags_of(certificates().peer)
    odd_flags = flags_of(certificates().foreign_peer) if has_certificate else []
    runs = [start_one(trq, SHUFFLE, hosts, index, *(odd_flags if index == odd else flags)) for index in [0, 1]]
    runs[1].exits(1)
    assert ("TLS" if has_certificate else "`--tls-cert`") in runs[1].stderr
    # A refused caller does not spoil the start for the right one.
    if odd == 1:
        all_exit([runs[0], start_one(trq, SHUFFLE, hosts, 1, *flags)], 0, 60)


def test_a_caller_needs_a_certificate_for_its_own_host(trq):
    hosts = [f"127.0.0.{last}:{free_port()}" for last in [1, 2]]
    refused = start(trq, SHUFFLE, hosts, *flags_of(certificates().peer))[1].exits(1)
    assert "does not name its host" in refused.stderr


def test_queries_are_served_over_tls_only(trq):
    port, made = free_port(), certificates()
    flags = ["--serve", str(port), "--tls-cert", str(made.server), "--tls-key", str(made.key)]
    run = trq.start("query q() = from range(100_000);", *flags)
    run.until("listening", lambda: f"https://127.0.0.1:{port}" in run.stderr)
    context = ssl.create_default_context(cafile=made.authority)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    with opener.open(f"https://localhost:{port}/query/q", timeout=30) as answer:
        assert len(json.load(answer)["rows"]) == 100_000
    with pytest.raises((OSError, urllib.request.http.client.HTTPException)):
        opener.open(f"http://localhost:{port}/query/q", timeout=30)
    run.stop()
