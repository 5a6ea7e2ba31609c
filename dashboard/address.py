"""A page's path and query. All that a page shows is decided here, so that a link shows the same."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import parse_qsl, quote, urlencode

Setting = str | int | list[str] | None


@dataclass(frozen=True)
class Address:
    path: str
    query: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, path: str, search: str) -> Self:
        pairs = parse_qsl(search.removeprefix("?"))
        return cls(path, tuple((name, value.replace("\0", "\ufffd")) for name, value in pairs))

    def __str__(self) -> str:
        return f"{self.path}?{urlencode(self.query)}" if self.query else self.path

    def all(self, name: str) -> list[str]:
        return list(dict.fromkeys(value for key, value in self.query if key == name))

    def get(self, name: str) -> str | None:
        return next(iter(self.all(name)), None)

    def number(self, name: str) -> int | None:
        """None unless it is a positive whole number."""
        written = self.get(name) or ""
        return int(written) or None if written.isascii() and written.isdigit() and len(written) < 19 else None

    def changed(self, **settings: Setting) -> "Address":
        """None removes a setting. A trailing underscore is dropped, for `from_`."""
        settings = {name.rstrip("_"): setting for name, setting in settings.items()}
        query = [pair for pair in self.query if pair[0] not in settings]
        for name, setting in settings.items():
            values = setting if isinstance(setting, list) else [setting]
            query += [(name, str(value)) for value in values if value is not None]
        return Address(self.path, tuple(query))


def project_address(project: str, page: str = "", /, **settings: Setting) -> Address:
    return Address(f"/projects/{project}{page}").changed(**settings)


def commit_address(project: str, reference: str, **settings: Setting) -> Address:
    return project_address(project, f"/commits/{quote(reference, safe='')}", **settings)


def job_address(id: int, **settings: Setting) -> Address:
    return Address(f"/jobs/{id}").changed(**settings)
