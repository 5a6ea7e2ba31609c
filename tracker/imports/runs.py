"""Stores the conditions and details that imported files give."""

from collections.abc import Sequence

from sqlalchemy import and_, func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from db.models import ImportedRun
from db.packing import integers, texts
from tracker.imports.batch import SeriesName

COLUMNS = ("commit_id", "testbed", "case", "conditions_id", "details_id")


def add_runs(
    session: Session, commits: Sequence[int], series: Sequence[SeriesName], facts: Sequence[tuple[int, int]]
) -> set[str]:
    """A commit's first run of a case counts. Gives the cases that have others, under other conditions."""
    arrays = (
        integers(commits),
        texts(each.testbed for each in series),
        texts(each.case for each in series),
        integers(conditions for conditions, _ in facts),
        integers(details for _, details in facts),
    )
    given = func.unnest(*arrays).table_valued(*COLUMNS).render_derived()
    session.execute(insert(ImportedRun).from_select(COLUMNS, select(given)).on_conflict_do_nothing())
    same_run = and_(*(getattr(ImportedRun, name) == given.c[name] for name in COLUMNS[:3]))
    mixed = (
        select(ImportedRun.case)
        .join(given, same_run)
        .where(ImportedRun.conditions_id != given.c.conditions_id)
    )
    return set(session.scalars(mixed.distinct()))
