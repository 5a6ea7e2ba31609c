"""Downloads, run as a child process so that they can be cancelled and timed out like any build step.

The last line printed is the result, or the cause of failure.
"""

import asyncio
import os
import re
import shutil
import sys
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote, urlsplit

ABSENT = 3
UNREACHABLE = 4
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]


def fail(code: int, cause: object) -> NoReturn:
    print(" ".join(str(cause).split())[:300], flush=True)
    # The downloaders' threads can hold up or crash an orderly exit.
    os._exit(code)


def file(folder: str, url: str) -> None:
    """An archive is unpacked."""
    import httpx

    target = Path(folder, Path(unquote(urlsplit(url).path)).name.lstrip(".") or "engine")
    target.parent.mkdir()
    try:
        with httpx.stream("GET", url, follow_redirects=True, timeout=120) as reply, target.open("wb") as out:
            if reply.status_code != 200:
                # S3 answers 403 for a key that does not exist.
                fail(
                    ABSENT if reply.status_code in (403, 404, 410) else UNREACHABLE,
                    f"HTTP {reply.status_code}",
                )
            for chunk in reply.iter_bytes():
                out.write(chunk)
    except httpx.HTTPError as error:
        fail(UNREACHABLE, error)
    try:
        if target.suffix == ".zip":
            shutil.unpack_archive(target, folder)
        elif re.search(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", target.name):
            shutil.unpack_archive(target, folder, filter="data")
        else:
            return
    except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        fail(1, f"error: cannot unpack {target.name}: {error}")
    target.unlink()


def conda(prefix: str, *specs: str) -> None:
    from rattler import MatchSpec, VirtualPackage, install, solve
    from rattler.exceptions import InvalidMatchSpecError, SolverError

    async def create() -> None:
        channels = dict.fromkeys([*(spec.split("::")[0] for spec in specs if "::" in spec), "conda-forge"])
        # Strict parsing refuses name=version=build, which is how conda's users write it.
        wanted = [MatchSpec(spec, strict=False) for spec in specs]
        records = await solve(list(channels), wanted, virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=False)

    try:
        asyncio.run(create())
    except InvalidMatchSpecError as error:
        fail(1, f"error: {error}")
    except SolverError as error:
        fail(ABSENT if "No candidates were found" in str(error) else 1, f"error: {error}")
    except Exception as error:  # Each of rattler's errors derives straight from Exception.
        fail(UNREACHABLE, error)


def hub(kind: str, repository: str, revision: str, variant: str) -> None:
    """Prints the path of the snapshot, or of the first GGUF file."""
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    try:
        info = HfApi().model_info(repository, revision=revision or None)
        names = [sibling.rfilename for sibling in info.siblings or []]
        wanted = TOKENIZER_FILES if kind == "tokenizer" else choose_files(names, kind == "gguf", variant)
        patterns = [re.sub(r"[\[*?]", r"[\g<0>]", name) for name in wanted]
        folder = snapshot_download(repository, revision=revision or None, allow_patterns=patterns)
    except GatedRepoError:
        fail(ABSENT, "it is gated. Accept its licence on Hugging Face, and set HF_TOKEN on the runner")
    except RepositoryNotFoundError:
        fail(ABSENT, "no such file here, and no such model on Hugging Face. A private one needs HF_TOKEN")
    except RevisionNotFoundError:
        fail(ABSENT, f"it has no revision {revision}")
    except Exception as error:  # Each release of the hub's client raises its HTTP library's own errors.
        fail(UNREACHABLE, error)
    print(Path(folder, wanted[0]) if wanted[0].endswith(".gguf") else folder)


def choose_files(names: list[str], gguf: bool, variant: str) -> list[str]:
    """Repositories often hold the same weights in several formats; only one is fetched."""
    if gguf or variant:
        ggufs = sorted(name for name in names if name.endswith(".gguf") and "mmproj" not in name)
        whole = {name: re.sub(r"(-\d{5}-of-\d{5})?\.gguf$", "", name) for name in ggufs}
        suffix = re.compile(rf"(^|[-./]){re.escape(variant.removesuffix('.gguf'))}$", re.IGNORECASE)
        matching = sorted({stem for stem in whole.values() if not variant or suffix.search(stem)}, key=len)
        if not matching or (not variant and len(matching) > 1):
            choices = ", ".join(sorted({re.split(r"[-./]", stem)[-1] for stem in whole.values()}))
            fail(ABSENT, f"name a quantisation, as in org/name:Q8_0. It has: {choices or 'no GGUF file'}")
        return [name for name in ggufs if whole[name] == matching[0]]
    top = [name for name in names if "/" not in name]
    formats = ["gguf", "onnx", "h5", "msgpack", "ot", "tflite", "png", "jpg", "pdf", "md"]
    if any(name.endswith(".safetensors") for name in top):
        formats += ["bin", "pt", "pth"]
    kept = [name for name in top if name.rpartition(".")[2] not in formats]
    if any(re.match(r"model.*\.safetensors$", name) for name in kept):
        kept = [name for name in kept if not name.startswith("consolidated")]
    return kept or fail(ABSENT, "it holds no weights")


if __name__ == "__main__":
    JOBS: dict[str, Callable[..., None]] = {"file": file, "conda": conda, "hub": hub}
    JOBS[sys.argv[1]](*sys.argv[2:])
    sys.stdout.flush()
    os._exit(0)
