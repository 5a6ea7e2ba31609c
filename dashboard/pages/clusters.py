"""The part of the runners' page that shows each Slurm testbed's jobs."""

from dashboard.parts import Node, ago, box, notice, section, span, table
from dashboard.visit import Visit
from reports.wording import count, duration
from tracker.views.clusters import AllocationView, ClusterView, list_clusters


def cluster_sections(visit: Visit) -> list[Node]:
    return [cluster_section(each) for each in list_clusters(visit.session, visit.tracker.config)]


def cluster_section(cluster: ClusterView) -> Node:
    held = sum(each.ended_at is None for each in cluster.allocations)
    again = f" Asking again in {duration(cluster.pause_s)}." if cluster.pause_s else ""
    heads = ("Slurm job", "State", "Node", "Submitted", "Ended")
    return section(
        f"Slurm: {cluster.testbed}",
        notice("bad", f"{cluster.error.rstrip('.')}.{again}") if cluster.error else None,
        table(heads, [allocation_row(each) for each in cluster.allocations], numbers=(3, 4))
        if cluster.allocations
        else box("card empty", "A node is asked for when there is work."),
        aside=span("muted", f"{held} of at most {count(cluster.most_nodes, 'node')}"),
    )


def allocation_row(allocation: AllocationView) -> tuple[Node, ...]:
    state = allocation.state.lower().replace("_", " ")
    return (
        allocation.slurm_id or "",
        f"{state} ({allocation.reason})" if allocation.reason and not allocation.ended_at else state,
        allocation.node,
        ago(allocation.created_at),
        ago(allocation.ended_at) if allocation.ended_at else "",
    )
