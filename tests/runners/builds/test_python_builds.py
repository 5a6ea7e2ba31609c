"""Real uv, against an index of our own."""

import json

import pytest

from runners.builds.errors import BuildError, NotPublished
from runners.builds.prepared import Placement

# Stands in for vLLM's setup.py: it fails without the wheel it is told of, and notes how it was built.
BACKEND = """
import os, pathlib, zipfile

def build_editable(folder, *_, **__):
    env = os.environ
    wanted = env["VLLM_PRECOMPILED_WHEEL_COMMIT"] if env["VLLM_USE_PRECOMPILED"] else "source"
    assert wanted in pathlib.Path({published!r}).read_text().split(), "404 Not Found"
    pathlib.Path("kernels").write_text(wanted)
    with zipfile.ZipFile(folder + "/vllm-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("vllm-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: vllm\\nVersion: 1.0\\n")
        wheel.writestr("vllm-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("vllm-1.0.dist-info/RECORD", "")
        wheel.writestr("vllm.pth", os.getcwd())
    return "vllm-1.0-py3-none-any.whl"
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


@pytest.fixture
def publish(site, make_wheel, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{site.url}/simple")
    listed = {}

    def publish(name, version, year, **contents):
        wheel = make_wheel(name, version, **contents)
        site.pages[f"/{wheel.name}"] = wheel.read_bytes()
        entry = {"filename": wheel.name, "url": f"/{wheel.name}", "hashes": {}}
        listed.setdefault(name, []).append(entry | {"upload-time": f"{year}-06-01T00:00:00Z"})
        headers = {"Content-Type": "application/vnd.pypi.simple.v1+json", "Cache-Control": "no-store"}
        site.pages[f"/simple/{name}/"] = lambda _: (
            200,
            headers,
            json.dumps({"files": listed[name]}).encode(),
        )

    return publish


def install(requirement):
    return {"python": "3", "build": [["uv", "pip", "install", requirement]]}


def test_dependencies_resolve_as_of_the_commit(repo, prepare, publish):
    publish("kernels", "1.0", 2024)
    publish("kernels", "2.0", 2025)
    old = prepare(repo.commit({"a": "1"}, date="2025-01-01T00:00:00Z"), **install("kernels"))
    new = prepare(repo.commit({"a": "2"}, date="2025-12-01T00:00:00Z"), **install("kernels"))
    assert (old.details, new.details) == ({"packages": "kernels==1.0"}, {"packages": "kernels==2.0"})


def test_a_pin_published_after_its_commit_installs_and_says_so(repo, prepare, publish):
    publish("kernels", "2.0", 2025)
    built = prepare(repo.commit({}, date="2025-01-01T00:00:00Z"), **install("kernels==2.0"))
    assert built.details["dependencies"] == "as of the build, not of the commit"


def test_a_release_gets_the_dependencies_of_its_tag(repo, prepare, publish):
    publish("kernels", "1.0", 2024)
    publish("kernels", "2.0", 2025)
    publish("server", "3.0", 2025, requires=["kernels"])
    built = prepare(repo.commit({}, date="2025-01-01T00:00:00Z"), version="3.0", pip="server=={version}")
    assert built.details == {"packages": "kernels==1.0 server==3.0"}


def test_a_release_is_waited_for_until_it_is_published(prepare, publish):
    publish("server", "1.0", 2024)
    with pytest.raises(
        NotPublished, match=r"server==2\.0 is not published yet: .*no version of server==2\.0"
    ):
        prepare(version="2.0", pip="server=={version}")
    with pytest.raises(BuildError, match="no version of"):
        prepare(pip="server==2.0")
    publish("server", "2.0", 2024)
    assert prepare(version="2.0", pip="server=={version}").details == {"packages": "server==2.0"}


def test_a_release_with_a_missing_dependency_is_broken_and_not_awaited(prepare, publish):
    publish("kernels", "1.0", 2024)
    publish("server", "1.0", 2024, requires=["kernels==9.0"])
    with pytest.raises(BuildError, match=r"kernels==9\.0"):
        prepare(version="1.0", pip="server=={version}")


@pytest.mark.parametrize(
    ("arguments", "flag_given"),
    [("'--disable-log-requests'", True), ("'--enable-log-requests' '--disable-log-requests'", False)],
)
def test_vllm_is_launched_as_the_installed_version_needs(prepare, publish, tmp_path, arguments, flag_given):
    publish("vllm", "1.0", 2024, files={"vllm/__init__.py": "", "vllm/engine/arg_utils.py": arguments})
    built = prepare(engine="vllm", pip="vllm", model=str(tmp_path / "wheels"))
    assert built.details == {"version": "1.0"}
    assert ("--disable-log-requests" in built.serve(Placement(1)).argv) == flag_given


def test_vllm_takes_precompiled_kernels_only_from_a_commit_that_has_the_same(
    repo, prepare, publish, tmp_path
):
    published = tmp_path / "model" / "published"
    published.parent.mkdir()
    project = {
        "pyproject.toml": PYPROJECT,
        "backend.py": BACKEND.format(published=str(published)),
        "setup.py": "# VLLM_PRECOMPILED_WHEEL_COMMIT",
    }
    with_wheel = repo.commit(project | {"csrc/a.cu": "1"})
    python_only = repo.commit({"vllm/__init__.py": ""})
    new_kernel = repo.commit({"csrc/a.cu": "2"})
    published.write_text(f"{with_wheel} source")

    def kernels(commit):
        built = prepare(commit, engine="vllm", model=str(published.parent))
        return (built.entry.folder / "src/kernels").read_text(), built.details["kernels"]

    assert kernels(python_only) == (with_wheel, "precompiled")
    assert kernels(new_kernel) == ("source", "compiled on the runner")
