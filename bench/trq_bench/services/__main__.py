"""`bench/run topic` keeps a broker up with the events of the `kafka` part, so that trq can be profiled against it."""

import shlex
import signal
from contextlib import suppress

from .consuming import counting, loaded_topic

signal.signal(signal.SIGTERM, signal.default_int_handler)
with suppress(KeyboardInterrupt), loaded_topic() as events:
    print(shlex.join(["trq", "run", "-e", counting(events.topic)]), flush=True)
    signal.pause()
