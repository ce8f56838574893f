"""The GIL, Ctrl-C and several runs at once."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trq

ENDLESS = "from range(1_000_000_000_000_000)"


def after(action):
    timer = threading.Timer(0.3, action)
    timer.start()
    return timer


@pytest.mark.parametrize(
    "call",
    [
        lambda: trq.run(ENDLESS + " | aggregate count_distinct(n % 7) | into csv('out.csv')"),
        lambda: trq.run(ENDLESS + " | filter n < 0 | into parquet('out.parquet')"),
        lambda: trq.explain(ENDLESS + " | aggregate max(n % 7)", analyze=True),
        lambda: trq.query(f"query q() = {ENDLESS} | aggregate max(n % 7);", "q"),
        lambda: next(trq.stream('from lines("log", follow: true)')),
        lambda: next(trq.stream('from csv("log", follow: true)')),
    ],
)
def test_ctrl_c_ends_a_call_and_its_threads(call, folder):
    # The timer is a Python thread, so it fires only if the call has let go of the GIL.
    after(lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        call()
    assert all(job.cancel(30) for job in trq._jobs.running)
    assert list(folder.iterdir()) == []


def test_ctrl_c_does_not_wait_for_a_function_and_nothing_commits_after_it():
    released = threading.Event()

    def blocked(n):
        os.kill(os.getpid(), signal.SIGINT)
        released.wait()
        return n

    program = 'checkpoint sqlite("db"); from range(3) | each m = f(n)'
    with pytest.raises(KeyboardInterrupt):
        trq.run(program, functions={"f": (blocked, ["int"], "int")})
    released.set()
    for _ in range(300):
        try:
            assert len(trq.run(program, functions={"f": (lambda n: n, ["int"], "int")})) == 3
            return
        except trq.RunError:
            time.sleep(0.1)
    pytest.fail("the checkpoint stays locked")


def test_two_threads_run_two_programs_at_once():
    both = threading.Barrier(2, timeout=30)

    def meet(n):
        both.wait()
        return n

    def total(end):
        program = f"from range({end}) | aggregate total = sum(meet(n))"
        return trq.run(program, functions={"meet": (meet, ["int"], "int")}).to_arrow()["total"][0].as_py()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(total, [4, 5])) == [6, 10]


def test_python_exits_cleanly_while_a_cancelled_run_is_still_in_a_function(python):
    ended = python("""
import os, signal, time, trq
def spin(n):
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        time.sleep(0.0001)
try:
    trq.run("from range(3) | each m = f(n)", functions=dict(f=(spin, ["int"], "int")))
except KeyboardInterrupt:
    print("interrupted")
""")
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "interrupted\n", "")


def test_another_thread_may_close_a_stream_that_waits():
    with trq.stream('from lines("log", follow: true)') as batches:
        after(batches.close)
        assert list(batches) == []


def test_a_forked_child_does_not_keep_the_lock(python):
    ended = python("""
import os, trq
program = 'checkpoint sqlite("db"); from range(4, batch: 2)'
reading, writing = os.pipe()
with trq.stream(program) as batches:
    next(batches)
    if os.fork() == 0:
        os.close(writing)
        os.read(reading, 1)
        os._exit(0)
print(len(trq.run(program)))
""")
    assert (ended.returncode, ended.stdout) == (0, "4\n")
