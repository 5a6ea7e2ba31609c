"""Channels and pull requests"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("outbox", sa.Column("topic", sa.Text(), nullable=True))
    for name in ("replaceable", "throttled"):
        op.add_column(
            "outbox", sa.Column(name, sa.Boolean(), server_default=sa.text("false"), nullable=False)
        )
    op.add_column("outbox", sa.Column("refused_at", sa.DateTime(timezone=True), nullable=True))
    op.create_index(op.f("outbox_topic_index"), "outbox", ["topic"])
    op.drop_constraint(op.f("outbox_key_unique"), "outbox")
    op.create_unique_constraint(op.f("outbox_key_channel_unique"), "outbox", ["key", "channel"])
    op.create_table(
        "pull_requests",
        sa.Column("experiment_id", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("request", sa.Integer(), nullable=False),
        sa.Column("asker", sa.Text(), nullable=False),
        sa.Column("branch", sa.Text(), nullable=False),
        sa.Column("report", sa.Text(), nullable=False),
        sa.Column("ended", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["experiment_id"], ["experiments.id"], name=op.f("pull_requests_experiment_id_fk")
        ),
        sa.PrimaryKeyConstraint("experiment_id", name=op.f("pull_requests_pk")),
    )
    op.create_index(op.f("pull_requests_number_index"), "pull_requests", ["number"])
    op.create_table(
        "commit_statuses",
        sa.Column("commit_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("description", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["commit_id"], ["commits.id"], name=op.f("commit_statuses_commit_id_fk")),
        sa.PrimaryKeyConstraint("commit_id", "testbed", name=op.f("commit_statuses_pk")),
    )
    op.create_index(
        op.f("commit_statuses_state_index"),
        "commit_statuses",
        ["state"],
        postgresql_where=sa.text("state IN ('pending', 'failure')"),
    )
