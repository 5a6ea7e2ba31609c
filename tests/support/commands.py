"""Runs the real `paceline` command."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PACELINE = [sys.executable, "-P", "-m", "paceline"]

CONFIG = """\
[email]
smtp_url = "{smtp_url}"
sender = "paceline@example.org"

[projects.mine]
repository = "{repository}"
branches = ["main"]
backfill = 20
webhook_secret = "change-me"
notify = ["perf@example.org"]
engine = "command"
serve = ["python3", "server.py", "--port", "{{port}}"]
model = "my-model"
{extra}

[projects.mine.cases.short]
input_tokens = 32
output_tokens = 16
concurrency = 2
requests = 8
"""


def config_for(repository, smtp_url, folder, extra=""):
    path = folder / "paceline.toml"
    path.write_text(CONFIG.format(repository=repository, smtp_url=smtp_url, extra=extra))
    return path


def paceline(*arguments, cwd=None):
    done = subprocess.run([*PACELINE, *arguments], cwd=cwd, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.3)
    return found


class Service:
    """A command that runs until it is stopped."""

    def __init__(self, *arguments):
        with tempfile.NamedTemporaryFile(delete=False) as log:
            self.log = Path(log.name)
            self.process = subprocess.Popen([*PACELINE, *arguments], stdout=log, stderr=log)
        self.final_output = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self.final_output = self.output()
        self.log.unlink()
        print(self.final_output)

    def output(self):
        return self.log.read_text() if self.final_output is None else self.final_output

    def wait_for_line(self, start):
        """What follows `start`."""

        def line():
            assert self.process.poll() is None, self.output()
            return next((line for line in self.output().splitlines() if line.startswith(start)), None)

        return wait_for(line).removeprefix(start)

    def stop(self, how=signal.SIGINT):
        self.process.send_signal(how)
        return self.process.wait(60)
