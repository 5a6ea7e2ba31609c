"""A repository that grows push by push, and webhooks about it that are dropped, repeated and late."""

import hashlib
import hmac
import json
import subprocess
import time
import uuid
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path
from random import Random

import httpx

SECRET = "a-secret-for-this-trial"
SLOWDOWN = 1.2
JOB_S = 0.3
LONG_JOB_S = 12
"""Every hundredth commit takes so long that its lease is renewed."""


class Forge:
    def __init__(self, path: Path, commits: int, planted: Collection[int], random: Random) -> None:
        self.path = path
        self.pushed = 0
        self.faults: Counter[str] = Counter()
        self._random = random
        self._late: list[bytes] = []
        self._http = httpx.Client(trust_env=False, verify=False, timeout=10)
        path.mkdir()
        self._git("init", "--quiet", "--bare", "--initial-branch=main")
        self._git("fast-import", "--quiet", stdin=_history(commits, planted))
        self.shas = self._git("rev-list", "--reverse", "refs/unpushed").split()

    def push(self, count: int) -> bytes:
        """Gives the webhook's payload."""
        before = self.shas[self.pushed - 1] if self.pushed else "0" * 40
        self.pushed = min(self.pushed + count, len(self.shas))
        after = self.shas[self.pushed - 1]
        self._git("update-ref", "refs/heads/main", after)
        return json.dumps({"ref": "refs/heads/main", "before": before, "after": after}).encode()

    def announce(self, payload: bytes, url: str, background: Executor) -> None:
        """A late delivery goes out after the next one that is sent."""
        fate = self._random.choice(["dropped", "repeated", "reordered", "sent"])
        if fate != "sent":
            self.faults[f"webhooks {fate}"] += 1
        if fate == "reordered":
            self._late.append(payload)
        elif fate != "dropped":
            payloads, self._late = [payload] * (3 if fate == "repeated" else 1) + self._late[::-1], []
            background.submit(self._deliver, payloads, url)

    def _deliver(self, payloads: list[bytes], url: str) -> None:
        for payload in payloads:
            headers = {
                "Content-Type": "application/json",
                "X-GitHub-Event": "push",
                "X-GitHub-Delivery": str(uuid.uuid5(uuid.NAMESPACE_OID, payload.decode())),
                "X-Hub-Signature-256": "sha256="
                + hmac.new(SECRET.encode(), payload, hashlib.sha256).hexdigest(),
            }
            with suppress(httpx.TransportError):
                if self._http.post(url, content=payload, headers=headers).is_success:
                    self.faults["webhooks accepted"] += 1

    def _git(self, *arguments: str, stdin: str = "") -> str:
        return subprocess.check_output(["git", "-C", str(self.path), *arguments], input=stdin, text=True)


def _history(commits: int, planted: Collection[int]) -> str:
    """For `git fast-import`."""
    orders, token_s = [], 0.01
    for index in range(commits):
        token_s *= SLOWDOWN if index in planted else 1
        job_s = LONG_JOB_S if index % 100 == 99 else JOB_S
        speed, subject = json.dumps({"token_s": token_s, "job_s": job_s, "index": index}), f"Change {index}"
        orders.append(
            f"commit refs/unpushed\ncommitter Test Author <author@example.org> {int(time.time())} +0000\n"
            f"data {len(subject)}\n{subject}\nM 644 inline speed.json\ndata {len(speed)}\n{speed}\n"
        )
    return "".join(orders)
