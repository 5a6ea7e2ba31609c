"""The archive's format: a zip file with a manifest, and each table in the text format of Postgres's COPY."""

import json
import zlib
from datetime import datetime
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from pydantic import BaseModel

from core.errors import InputError
from migrations.upgrade import known_revisions
from reports.wording import count

FORMAT = 1
MANIFEST = "paceline-archive.json"
DAMAGE = (BadZipFile, EOFError, zlib.error, KeyError, NotImplementedError)


class Table(BaseModel):
    columns: list[str]
    rows: int


class Manifest(BaseModel):
    format: int = FORMAT
    paceline: str
    created_at: datetime
    revision: str
    """Of the schema. A restore builds that schema, fills it, and then migrates as an upgrade would."""
    tables: dict[str, Table]

    def summary(self) -> str:
        nouns = ("project", "commit", "point", "note")
        return ", ".join(count(self.tables[f"{noun}s"].rows, noun) for noun in nouns) + " and the rest"


def member(table: str) -> str:
    return f"tables/{table}.copy"


def is_archive(path: Path) -> bool:
    try:
        with ZipFile(path) as archive:
            return MANIFEST in archive.namelist()
    except (OSError, BadZipFile):
        return False


def open_archive(path: Path) -> ZipFile:
    try:
        return ZipFile(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name a file that `paceline export` wrote.") from None
    except BadZipFile:
        raise InputError(
            f"{path} is not an archive from `paceline export`, or was cut short. "
            "For result files, use `paceline import`."
        ) from None


def read_manifest(archive: ZipFile) -> Manifest:
    if MANIFEST not in archive.namelist():
        raise InputError(
            f"{archive.filename} has no {MANIFEST} at its top, so `paceline export` did not write it. "
            "For result files, use `paceline import`."
        )
    try:
        document = json.loads(archive.read(MANIFEST))
        if document["format"] != FORMAT or document["revision"] not in known_revisions():
            raise InputError(
                f"{archive.filename} is from a newer Paceline ({document['paceline']}). Upgrade this one."
            )
        return Manifest.model_validate(document)
    except (*DAMAGE, ValueError, TypeError):
        raise damaged(archive, f"its {MANIFEST} cannot be read") from None


def damaged(archive: ZipFile, how: str) -> InputError:
    return InputError(f"{archive.filename} is damaged: {how}. Nothing was restored. Copy or export it again.")
