"""Model weights and tokenizers: fetched once, pinned to that revision, and described for comparison."""

import hashlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from core.text import decode
from engine_under_test.adapter import fingerprint, known
from runners.builds import gguf
from runners.builds.errors import RunnerUnfit
from runners.builds.locks import locked
from runners.builds.ready_made import DOWNLOADS
from runners.processes.supervisor import Supervisor

Kind = Literal["gguf", "folder", "tokenizer"]
HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*(/[\w.-]+)?)(:(?P<variant>[^@]+))?(@(?P<revision>.+))?")
CHUNK_BYTES = 1 << 24
QUIET_HUB = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


class Weights(BaseModel):
    path: Path
    root: Path
    """What a container must see. The files of a Hugging Face snapshot are links out of its folder."""
    conditions: dict[str, str]
    files: list[Path] = []

    @property
    def needed(self) -> list[Path]:
        """Of a folder that merely holds the model's file, perhaps a home, nothing else is needed."""
        return _files_of(self.path) if self.root == self.path.parent else [self.root]

    @property
    def tokenizer(self) -> Path | None:
        file = self.path if self.path.suffix == ".json" else self.path / "tokenizer.json"
        return file if file.is_file() else None


def get_weights(records: Path, name: str, kind: Kind, supervisor: Supervisor) -> Weights:
    path = Path(name).expanduser().absolute()
    if path.exists():
        files = _files_of(path)
        stamp = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return _once(records, [kind, stamp], lambda: _local(path, files, kind, supervisor), supervisor)
    on_hub = HUB_NAME.fullmatch(name)
    if not on_hub or on_hub["repository"].endswith((".gguf", ".json")):
        raise RunnerUnfit(
            f"There is no {path} on this runner. Give a path, or a Hugging Face name as org/name."
        )
    return _once(records, [kind, name], lambda: _from_hub(on_hub, kind, supervisor), supervisor)


def _once(records: Path, identity: object, make: Callable[[], Weights], supervisor: Supervisor) -> Weights:
    record = records / f"{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:24]}.json"
    with locked(record.with_suffix(".lock"), supervisor):
        try:
            weights = Weights.model_validate_json(record.read_bytes())
            if all(file.exists() for file in weights.files):
                return weights
        except (FileNotFoundError, ValidationError):
            pass
        weights = make()
        record.write_text(weights.model_dump_json(indent=1))
    return weights


def _from_hub(name: re.Match[str], kind: Kind, supervisor: Supervisor) -> Weights:
    arguments = [kind, name["repository"], name["revision"] or "", name["variant"] or ""]
    finished = supervisor.run([*DOWNLOADS, "hub", *arguments], env=QUIET_HUB, capture=True)
    answer = (finished.stdout.strip().splitlines() or [f"exit code {finished.code}"])[-1]
    if not finished.ok:
        raise RunnerUnfit(f"Cannot fetch {name[0]}: {supervisor.log.mask(answer).rstrip('.')}.")
    path = Path(answer)
    snapshot = next(folder for folder in (path, *path.parents) if folder.parent.name == "snapshots")
    conditions = {"model_revision": snapshot.name, **_describe(path, kind)}
    return Weights(path=path, root=snapshot.parent.parent, conditions=conditions, files=_files_of(path))


def _local(path: Path, files: list[Path], kind: Kind, supervisor: Supervisor) -> Weights:
    if kind == "gguf" and path.is_dir():
        raise RunnerUnfit(f"{path} is a folder. llama.cpp needs the path of one GGUF file.")
    conditions = _describe(path, kind)
    digest = hashlib.sha256()
    for file in files if kind != "tokenizer" else []:
        with file.open("rb") as stream:
            while chunk := stream.read(CHUNK_BYTES):
                supervisor.check()
                digest.update(chunk)
    conditions["model_revision"] = f"sha256:{digest.hexdigest()[:16]}"
    snapshots = next((folder for folder in path.parents if folder.name == "snapshots"), None)
    root = snapshots.parent if snapshots else path if path.is_dir() else path.parent
    return Weights(path=path, root=root, conditions=conditions)


def _files_of(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    if split := re.fullmatch(r"(.*)-00001(-of-\d{5}\.gguf)", path.name):
        return sorted(f for f in path.parent.glob(f"*{split[2]}") if f.name.startswith(f"{split[1]}-"))
    return [path]


def _describe(path: Path, kind: Kind) -> dict[str, str]:
    if kind == "tokenizer":
        return {}
    if kind == "gguf" or path.suffix == ".gguf":
        try:
            settings = gguf.read_settings(path)
        except ValueError as error:
            raise RunnerUnfit(f"Cannot use {path}: {error}.") from error
        template = settings.get("tokenizer.chat_template")
        return known(quantisation=gguf.quantisation(settings), chat_template=fingerprint(template))
    config = _json(path / "config.json")
    scheme = config.get("quantization_config")
    if isinstance(scheme, dict):
        quantisation = " ".join(str(scheme[key]) for key in ("quant_method", "bits") if key in scheme)
    else:
        quantisation = config.get("dtype") or config.get("torch_dtype") or ""
    template_file = path / "chat_template.jinja"
    template = decode(template_file.read_bytes()) if template_file.is_file() else None
    template = template or _json(path / "tokenizer_config.json").get("chat_template")
    return known(quantisation=quantisation, chat_template=fingerprint(template))


def _json(path: Path) -> dict[str, Any]:
    """The engine is the judge of a model's files, so one that cannot be read only goes undescribed."""
    try:
        content = json.loads(decode(path.read_bytes()))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
