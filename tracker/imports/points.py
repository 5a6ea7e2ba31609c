"""Writes imported values with COPY, leaving out those that are already there."""

import struct
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import case, false, func, literal, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from core.repeats import STORED, new_values
from core.statistics.scale import Floats
from db.models import Point, Series, Tracking
from db.packing import among, copying, integers, pack, texts
from tracker.imports.batch import SeriesName

Numbers = NDArray[np.int64]

HELD = np.dtype([("series", ">i4"), ("commit", ">i4"), ("value", ">f8")])
FIELDS = {"series_id": ">i4", "commit_id": ">i4", "run_id": ">i8", "value": ">f8"}
# Postgres's binary form of a row: the number of fields, then each one's length and bytes.
COPIED = np.dtype(
    [
        ("fields", ">i2"),
        *(part for name, kind in FIELDS.items() for part in ((f"{name} length", ">i4"), (name, kind))),
    ]
)
COPY_START, COPY_END = b"PGCOPY\n\xff\r\n\0" + bytes(8), struct.pack(">h", -1)


def series_ids(session: Session, project_id: int, names: Sequence[SeriesName], directed: bool) -> Numbers:
    """Values in a unit that does not convert to their series' get a series of their own."""
    stored = session.scalars(select(Series).filter_by(project_id=project_id))
    known = {(row.testbed, row.case, row.metric): row for row in stored}
    rows = []
    for name in names:
        key = name.testbed, name.case, name.metric
        if key in known and known[key].unit != name.unit:
            key = name.testbed, name.case, f"{name.metric} ({name.unit or 'no unit'})"
        if key not in known:
            known[key] = Series(
                project_id=project_id, testbed=key[0], case=key[1], metric=key[2], unit=name.unit
            )
            session.add(known[key])
        if directed or known[key].better is None:
            known[key].better = name.better
        rows.append(known[key])
    session.flush()
    return np.array([row.id for row in rows], dtype=np.int64)


def add_values(
    session: Session, series: Numbers, commits: Numbers, files: Numbers, values: Floats
) -> NDArray[np.intp]:
    """Gives the indexes of those that were new. The caller holds the project's import lock."""
    packed = pack(
        func.int4send(Point.series_id), func.int4send(Point.commit_id), func.float8send(Point.value)
    )
    query = select(packed).where(Point.series_id.in_(np.unique(series).tolist()), Point.run_id < 0)
    held = np.frombuffer(session.scalar(query.where(among(Point.commit_id, np.unique(commits)))) or b"", HELD)
    new, counts = new_values(
        np.append(series, held["series"]) << 32 | np.append(commits, held["commit"]),
        np.append(files, np.full(len(held), STORED)),
        np.append(values, held["value"]),
    )
    rows = np.empty(len(new), COPIED)
    rows["fields"] = len(FIELDS)
    for name, column in zip(FIELDS, (series[new], commits[new], -counts, values[new]), strict=True):
        rows[f"{name} length"], rows[name] = COPIED[name].itemsize, column
    with copying(session, Point, FIELDS, "binary") as copy:
        for part in (COPY_START, rows.tobytes(), COPY_END):
            copy.write(part)
    return new


def mark_measured(session: Session, testbed: str, sources: Mapping[int, str | None]) -> None:
    """`sources` names a file for each commit id. A job that is under way goes on."""
    rows = select(
        func.unnest(integers(sources)),
        func.unnest(texts(sources.values())),
        literal(testbed),
        literal("measured"),
        false(),
    )
    new = insert(Tracking).from_select(["commit_id", "source", "testbed", "state", "scanned"], rows)
    busy = Tracking.job_id.is_not(None) & Tracking.state.in_(("queued", "running"))
    changes = {
        "state": case((busy, Tracking.state), else_="measured"),
        "cause": None,
        "scanned": False,
        "source": func.coalesce(Tracking.source, new.excluded.source),
    }
    session.execute(new.on_conflict_do_update(index_elements=["commit_id", "testbed"], set_=changes))
