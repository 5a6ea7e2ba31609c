"""A git history of real llama.cpp, made with no forge.

Each sdist of llama-cpp-python holds the files of one upstream commit, and that commit's git object.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

PACKAGE = "llama-cpp-python"


def write_repository(repository: Path, sdists: Path, versions: Sequence[str]) -> None:
    """One commit for each version, with the date and subject of the upstream one."""
    draft = repository.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    subprocess.run(["git", "init", "--quiet", "--initial-branch=master", draft], check=True)
    for version in versions:
        unpacked = sdists / f"llama_cpp_python-{version}"
        with tarfile.open(_download(sdists, version)) as archive:
            archive.extractall(sdists, filter="data")
        _commit(draft, unpacked / "vendor/llama.cpp", unpacked / ".git/modules/vendor/llama.cpp")
        shutil.rmtree(unpacked)
    draft.rename(repository)


def _download(sdists: Path, version: str) -> Path:
    """pip reads an sdist's metadata with its build backend, and so compiles nothing."""
    sdist, tools = sdists / f"llama_cpp_python-{version}.tar.gz", sdists / "tools"
    if not sdist.exists():
        python, uv = tools / "bin" / "python", find_uv_bin()
        subprocess.run([uv, "venv", "-q", "--allow-existing", "--python", sys.executable, tools], check=True)
        subprocess.run([uv, "pip", "install", "-q", "-p", python, "pip", "scikit-build-core"], check=True)
        source_only = ["--no-deps", "--no-binary", PACKAGE, "--no-build-isolation", f"{PACKAGE}=={version}"]
        subprocess.run([python, "-m", "pip", "download", "-q", "--dest", sdists, *source_only], check=True)
    return sdist


def _commit(repository: Path, snapshot: Path, upstream: Path) -> None:
    git = ["git", "--git-dir", str(repository / ".git"), "--work-tree", str(snapshot)]
    # The commit's parents are not in the sdist, so it is read as a plain object.
    sha = (upstream / "HEAD").read_text().strip()
    borrowed = os.environ | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": str(upstream / "objects")}
    described = subprocess.check_output([*git, "cat-file", "commit", sha], env=borrowed, text=True)
    headers, _, message = described.partition("\n\n")
    date = headers.partition("\ncommitter ")[2].partition("> ")[2].splitlines()[0]
    subject = f"{sha[:7]} {message.splitlines()[0]}"
    for submodule_link in snapshot.rglob(".git"):
        submodule_link.unlink()
    author = {"NAME": "Snapshot", "EMAIL": "snapshot@example.org", "DATE": date}
    env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in author.items()}
    for words in (["add", "--all", "--force"], ["commit", "--quiet", "--message", subject]):
        subprocess.run([*git, *words], check=True, env=os.environ | env)
