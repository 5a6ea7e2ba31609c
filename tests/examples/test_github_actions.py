import asyncio
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import rattler

from tests.support.imports import write_result
from tests.support.in_process import paceline

WORKFLOW = Path(__file__).parents[2] / "examples" / "github-actions.yml"


@pytest.fixture
def actionlint(request):
    """The system's, else conda-forge's, which is fetched once."""
    prefix = request.config.cache.mkdir("actionlint")
    program = Path(shutil.which("actionlint") or prefix / "bin" / "actionlint")

    async def install():
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], ["actionlint"], virtual_packages=virtual)
        wanted = [record for record in records if record.name.normalized == "actionlint"]
        await rattler.install(wanted, target_prefix=prefix, show_progress=False)

    if not program.exists():
        asyncio.run(install())
    return lambda text: subprocess.run([program, "-"], input=text, text=True, capture_output=True)


def test_actionlint_passes_the_workflow_and_would_catch_a_mistake(actionlint):
    done = actionlint(WORKFLOW.read_text())
    assert (done.returncode, done.stdout) == (0, "")
    assert "shaa" in actionlint(WORKFLOW.read_text().replace("github.sha", "github.shaa")).stdout


def test_the_command_takes_the_workflows_flags(repo):
    head = repo.commit()
    write_result(repo.path / "results" / "pytest.json", 1)
    arguments = shlex.split(WORKFLOW.read_text().partition(" paceline import ")[2])
    done = paceline("import", *arguments, "--dry-run", cwd=repo.path)
    assert (done.returncode, f"at 1 commit: {head}" in done.stdout) == (0, True)
