import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from paceline.cli import build_app

UNITS = sorted((Path(__file__).parents[2] / "deploy" / "systemd").glob("*.service"))


def complaints(text, path):
    """systemd only warns of a setting that it does not know."""
    path.write_text(text.replace("/opt/paceline/bin", str(Path(sys.executable).parent)))
    done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    return [line for line in done.stderr.splitlines() if "paceline" in line]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="this system does not use systemd")
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_systemd_has_no_complaint(unit, tmp_path):
    assert complaints(unit.read_text(), tmp_path / unit.name) == []
    assert complaints(unit.read_text().replace("KillMode", "KilMode"), tmp_path / unit.name) != []


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_a_unit_gives_only_flags_that_there_are(unit, capsys):
    _, command, *words = shlex.split(re.search(r"^ExecStart=(.*)", unit.read_text(), re.MULTILINE)[1])
    with pytest.raises(SystemExit) as ended:
        build_app([command])([command, *(word for word in words if word != "$FLAGS"), "--help"])
    assert ended.value.code == 0, capsys.readouterr().err
