import json
import subprocess
import sys

import pytest

AWKWARD = "[bold]<script>$\\frac$"
NOISE = [0, 0.1, -0.1, 0.05, -0.05] * 4


@pytest.fixture
def history(tmp_path):
    stepped = [10 + each for each in NOISE] + [12 + each for each in NOISE]
    series = {AWKWARD: stepped, "flat": [5 + each for each in NOISE], "new": [1, 9]}
    rows = [f"{name},c{n},{value:.2f}\n" for name, values in series.items() for n, value in enumerate(values)]
    (tmp_path / "history.csv").write_text("series,commit,value\n" + "".join(rows))
    return tmp_path / "history.csv"


def detect(*arguments, **options):
    command = [sys.executable, "-m", "paceline", "detect", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_json_names_the_first_point_after_each_step(history, tmp_path):
    result = detect(history, "--json", "--plot", tmp_path / "out.png")
    assert json.loads(result.stdout) == {
        "series": [
            {"name": AWKWARD, "changes": [{"index": 20, "before": 10, "after": 12}]},
            {"name": "flat", "changes": []},
            {"name": "new", "changes": [], "note": "too little history"},
        ]
    }
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_the_table_and_the_page_keep_a_name_as_text(history, tmp_path):
    result = detect("-", "--plot", tmp_path / "out.html", input=history.read_text())
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert f"{AWKWARD} 20 c20 10.0 12.0 20.0% higher" in rows
    assert "new too little history" in rows
    page = (tmp_path / "out.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page
    assert page.count("<img") == 3


def test_an_ambiguous_number_names_the_flag_that_settles_it(tmp_path):
    (tmp_path / "h.csv").write_text("commit;value\nx;1,234\n")
    refused = detect(tmp_path / "h.csv", "--json")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "--decimal comma" in refused.stderr
    assert detect(tmp_path / "h.csv", "--decimal", "comma").returncode == 0
