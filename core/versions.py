"""The order of release names."""

import re

PRE_RELEASES = {"dev": -5, "a": -4, "alpha": -4, "b": -3, "beta": -3, "pre": -2, "rc": -1}


def version_key(name: str) -> list[tuple[int, int, str]]:
    """Sorts `v0.9.0` < `v0.10.0rc1` < `v0.10.0` < `v0.10.0.post1` < `v0.10.0.1`, and `b999` < `b1000`."""
    numbered = re.sub(r"^[^0-9]*", "", name.lower())
    key = [
        (2, int(part), "") if part.isdigit() else (PRE_RELEASES.get(part, 1), 0, part)
        for part in re.findall(r"[0-9]+|[a-z]+", numbered)
    ]
    return [*key, (0, 0, name)]
