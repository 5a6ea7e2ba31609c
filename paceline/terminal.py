"""What the long-running commands share: their log lines, and how they are told to stop."""

import logging
import signal
import sys

OURS = ("db", "paceline", "runners", "tracker")


def start_logging(level: int = logging.INFO) -> None:
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S", stream=sys.stderr)
    for name in OURS:
        logging.getLogger(name).setLevel(level)


def interrupt_on_signals() -> None:
    """A service manager's stop and a closed terminal clean up as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
