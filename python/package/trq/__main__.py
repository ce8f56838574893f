"""The `trq` command."""

import signal
import sys

from trq import _native


def main() -> int:
    # Python's own handler would only set a flag, which nothing reads while the command runs.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.executable, sys.argv)


if __name__ == "__main__":
    sys.exit(main())
