"""Runs the real `paceline` command in the test's own process, which saves a second or two of imports."""

import signal
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from subprocess import CompletedProcess
from unittest.mock import patch

from paceline.cli import main


def paceline(*arguments, cwd=None):
    argv, out, err = ["paceline", *map(str, arguments)], StringIO(), StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        with patch.object(sys, "argv", argv), chdir(cwd or "."), redirect_stdout(out), redirect_stderr(err):
            main()
    except SystemExit as ended:
        return CompletedProcess(argv, ended.code or 0, out.getvalue(), err.getvalue())
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
