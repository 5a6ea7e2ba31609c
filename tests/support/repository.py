"""A real git repository of a small engine, whose speed each commit sets in `speed.json`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

SERVER = """\
import json, runpy, sys
speed = json.load(open("speed.json"))
if speed.get("crashes"):
    raise RuntimeError("the kernel for this GPU is missing")
sys.argv += ["--ttft-ms", str(speed["ttft_ms"]), "--gap-ms", str(speed["gap_ms"])]
runpy.run_path("paced_server.py", run_name="__main__")
"""


class Repository:
    def __init__(self, path):
        self.path = path
        self.speed = {"ttft_ms": 20, "gap_ms": 10}
        self.count = 0
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        (path / "server.py").write_text(SERVER)
        shutil.copy(Path(__file__).with_name("paced_server.py"), path)

    def git(self, *arguments, **env):
        who = {f"GIT_{role}_NAME": "Test Author" for role in ("AUTHOR", "COMMITTER")}
        who |= {f"GIT_{role}_EMAIL": "author@example.org" for role in ("AUTHOR", "COMMITTER")}
        env = os.environ | who | {"GIT_CONFIG_GLOBAL": os.devnull} | env
        return subprocess.check_output(["git", *arguments], cwd=self.path, env=env, text=True).strip()

    def commit(self, subject=None, *, only=None, date=None, **speed):
        """What `speed` sets lasts until a later commit changes it. `only` names the one file to touch."""
        self.count += 1
        self.speed |= speed
        target = self.path / (only or "speed.json")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(json.dumps(self.speed | {"commit": self.count}))
        self.git("add", "--all")
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date} if date else {}
        self.git("commit", "--quiet", "--message", subject or f"Change {self.count}", **dates)
        return self.git("rev-parse", "HEAD")

    def commits(self, count, **speed):
        return [self.commit(**speed) for _ in range(count)]

    def reset(self, sha):
        """As before a force-push."""
        self.git("reset", "--quiet", "--hard", sha)
        self.speed = json.loads((self.path / "speed.json").read_text())
