"""Made-up result files, and `paceline import` on a rig's database."""

import json
import random

from tests.support.in_process import paceline


def sha(number):
    return f"{random.Random(number).getrandbits(156):039x}a"


def noisy(levels, seed=0, noise=0.005):
    rng = random.Random(seed)
    return [round(level * rng.gauss(1, noise), 6) for level in levels]


def write_history(path, commits, values, metric="ttft_p50", unit="ms", case="short"):
    rows = [
        f"{commit},{case},{metric},{unit},{value}\n" for commit, value in zip(commits, values, strict=True)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("commit,case,metric,unit,value\n" + "".join(rows))
    return path


def write_result(path, seconds, **conditions):
    run = {
        "case": "short",
        "metrics": {"ttft_p50": {"value": seconds, "unit": "s"}},
        "conditions": conditions,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"format": 1, "runs": [run]}))
    return path


class Importer:
    """Runs the command beside the rig's tracker, with the same repository in its configuration or none."""

    def __init__(self, rig, folder, monkeypatch):
        self.rig, self.folder = rig, folder
        folder.mkdir()
        monkeypatch.setenv("PACELINE_HOME", str(rig.home))
        monkeypatch.setenv(
            "PACELINE_DATABASE_URL", rig.database.engine.url.render_as_string(hide_password=False)
        )

    def run(self, *arguments):
        return paceline("import", *arguments, cwd=self.folder)

    def __call__(self, *arguments, status=0):
        done = self.run(*arguments, "--json")
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    def get(self, project, what, **query):
        response = self.rig.http.get(f"/api/v1/projects/{project}/{what}", params=query | {"limit": 1000})
        return response.raise_for_status().json()["items"]

    def points(self, project, metric="ttft_p50", case="short", **query):
        return self.get(project, "points", case=case, metric=metric, **query)

    def everything(self):
        tables = (
            "commits",
            "positions",
            "trackings",
            "series",
            "points",
            "regressions",
            "imported_runs",
            "outbox",
        )
        return {table: sorted(map(repr, self.rig.sql(f"SELECT * FROM {table}"))) for table in tables}
