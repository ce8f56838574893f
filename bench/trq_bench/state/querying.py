"""Point queries over HTTP, while a word count reads as fast as it can."""

import json
import os
import random
import select
import socket
import time
from contextlib import ExitStack
from itertools import cycle
from statistics import median

import polars as pl

from ..datasets import SEED
from ..measure import DisagreementError, Settings
from .running import BATCHES, Server, counts_by_batch, new_site, text_lines, word_count

CONNECTIONS = 16
SECONDS = 2
ASKED_WORDS = 10_000
COPIES = 20


def ask_for_a_while(server: Server, words: list[str]) -> list[bytes]:
    """Each connection has one request under way. Bare sockets leave the cores to the server."""
    requests = cycle([f"GET /query/count?word={word} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() for word in words])
    with ExitStack() as stack:
        address = ("127.0.0.1", server.port)
        received = {stack.enter_context(socket.create_connection(address)): b"" for _ in range(CONNECTIONS)}
        for client in received:
            client.sendall(next(requests))
        replies, end = [], time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            for client in select.select(received, [], [], SECONDS)[0]:
                received[client] += client.recv(4096)
                if received[client].endswith(b"}"):
                    replies.append(received[client])
                    received[client] = b""
                    client.sendall(next(requests))
    return replies


def running_totals(batches: list[pl.DataFrame], words: list[str]) -> list[dict[str, int]]:
    """Each word's count after 0, 1, 2… batches."""
    totals = [dict.fromkeys(words, 0)]
    for batch in batches:
        added = dict(batch.filter(pl.col("word").is_in(words)).iter_rows())
        totals.append({word: count + added.get(word, 0) for word, count in totals[-1].items()})
    return totals


def check_replies(replies: list[bytes], totals: list[dict[str, int]]) -> None:
    for reply in replies:
        answer = json.loads(reply.partition(b"\r\n\r\n")[2])
        if "error" in answer:
            raise OSError(answer["error"])
        (copies, batches), (row,) = divmod(answer["txid"], BATCHES), answer["rows"]
        if (row["count"] or 0) != copies * totals[-1][row["word"]] + totals[batches][row["word"]]:
            raise DisagreementError(f"this is not the count at its txid: {answer}")


def queries(settings: Settings) -> str:
    lines = text_lines(settings)
    batches, text = counts_by_batch(lines), "".join(lines)
    words = random.Random(SEED).sample(batches[0]["word"].to_list(), ASKED_WORDS)
    totals, query_rates, line_rates = running_totals(batches, words), [], []
    with new_site(settings) as site:
        for _ in range(COPIES):
            site.append(text)
        os.sync()
        for _ in range(settings.turns):
            site.delete_databases()
            with site.serve(word_count()) as server:
                server.wait_for_txid(2)
                before = server.metrics()
                replies = ask_for_a_while(server, words)
                after = server.metrics()
            if after["trq_backlog_bytes"] == 0:
                raise OSError("the input ended before the queries did; raise COPIES")
            check_replies(replies, totals)
            query_rates.append(len(replies) / SECONDS)
            line_rates.append((after["trq_rows_total"] - before["trq_rows_total"]) / SECONDS)
    return (
        f"{CONNECTIONS} connections get {median(query_rates):,.0f} answers a second, while the run commits "
        f"{median(line_rates):,.0f} lines a second. Every answer is the count at its txid."
    )
