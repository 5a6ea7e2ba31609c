"""Each Slurm testbed's jobs, and what stands in their way."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from core.config import Config
from db.models import Allocation, Cluster

ENDED_SHOWN = 5


@dataclass(frozen=True)
class AllocationView:
    slurm_id: str | None
    state: str
    reason: str
    node: str
    created_at: datetime
    ended_at: datetime | None


@dataclass(frozen=True)
class ClusterView:
    testbed: str
    most_nodes: int
    error: str | None
    pause_s: float
    """Until sbatch is tried again."""
    allocations: list[AllocationView]
    """Those that Slurm still has, then the latest that ended."""


def list_clusters(session: Session, config: Config) -> list[ClusterView]:
    views = []
    for cluster, now in session.execute(select(Cluster, func.now()).order_by(Cluster.testbed)).all():
        if settings := config.slurm_on(cluster.testbed):
            own = select(*(getattr(Allocation, name) for name in AllocationView.__annotations__))
            own = own.filter_by(testbed=cluster.testbed).order_by(Allocation.id.desc())
            parts = (
                own.filter_by(ended_at=None),
                own.where(Allocation.ended_at.is_not(None)).limit(ENDED_SHOWN),
            )
            allocations = [AllocationView(*row) for part in parts for row in session.execute(part)]
            pause_s = max(0, (cluster.retry_at - now).total_seconds())
            views.append(ClusterView(cluster.testbed, settings.nodes, cluster.error, pause_s, allocations))
    return views
