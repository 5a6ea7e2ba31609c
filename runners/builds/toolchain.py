"""The compilers and processor of this machine, which decide what a build produces."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path

COMPILERS = {"CXX": "c++", "CUDACXX": "nvcc", "HIPCXX": "hipcc"}


def compilers(env: Mapping[str, str]) -> str:
    """Such as `c++ 12.2.0, nvcc 13.0.88`."""
    env = {**os.environ, **env}
    found = []
    for variable, default in COMPILERS.items():
        name = (shlex.split(env.get(variable, "")) or [default])[-1]
        if path := shutil.which(name, path=env.get("PATH")):
            found.append(f"{Path(name).name} {_version(path, Path(path).stat().st_mtime_ns)}")
    return ", ".join(found)


@cache
def _version(program: str, _modified_ns: int) -> str:
    try:
        output = subprocess.run([program, "--version"], capture_output=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return "unknown"
    match = re.search(rb"\d+\.\d+\.\d+", output)
    return match[0].decode() if match else "unknown"


@cache
def processor() -> str:
    """Builds use `-march=native`, and the nodes of a cluster often share one home folder."""
    try:
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    except OSError:
        first = ""
    described = re.findall(r"^(?:model name|model|cpu family|CPU part)\s*: (.*)", first, re.MULTILINE)
    return " ".join([platform.system(), platform.machine(), *described])
