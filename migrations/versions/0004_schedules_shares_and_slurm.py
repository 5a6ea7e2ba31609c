"""Schedules, shares and Slurm"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

TIME = sa.DateTime(timezone=True)
NOW = sa.text("now()")


def upgrade() -> None:
    op.add_column("trackings", sa.Column("queued_at", TIME, server_default=NOW, nullable=False))
    op.add_column(
        "trackings", sa.Column("passed_over", sa.Boolean(), server_default=sa.text("false"), nullable=False)
    )
    op.add_column("jobs", sa.Column("token_id", sa.Integer(), nullable=True))
    op.create_index(op.f("jobs_token_id_index"), "jobs", ["token_id"])
    op.create_index(op.f("jobs_finished_at_index"), "jobs", ["finished_at"])
    op.create_table(
        "schedule_turns",
        sa.Column("branch_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.Column("taken_at", TIME, nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("schedule_turns_job_id_fk")),
        sa.ForeignKeyConstraint(["branch_id"], ["branches.id"], name=op.f("schedule_turns_branch_id_fk")),
        sa.PrimaryKeyConstraint("branch_id", "testbed", "schedule", name=op.f("schedule_turns_pk")),
    )
    op.create_table(
        "shares",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("leased_at", TIME, nullable=False),
        sa.Column("clock_s", sa.Double(), nullable=False),
        sa.Column("floor_s", sa.Double(), nullable=False),
        sa.Column("jobs_since_tip", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("shares_project_id_fk")),
        sa.PrimaryKeyConstraint("project_id", "testbed", name=op.f("shares_pk")),
    )
    op.create_table(
        "clusters",
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("checked_at", TIME, nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("retry_at", TIME, server_default=NOW, nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("testbed", name=op.f("clusters_pk")),
    )
    op.create_table(
        "allocations",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("token_id", sa.Integer(), nullable=False),
        sa.Column("slurm_id", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("runner_id", sa.Integer(), nullable=True),
        sa.Column("has_worked", sa.Boolean(), nullable=False),
        sa.Column("created_at", TIME, server_default=NOW, nullable=False),
        sa.Column("ended_at", TIME, nullable=True),
        sa.ForeignKeyConstraint(["runner_id"], ["runners.id"], name=op.f("allocations_runner_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("allocations_pk")),
    )
    op.create_index(
        op.f("allocations_token_id_index"),
        "allocations",
        ["token_id"],
        postgresql_where=sa.text("ended_at IS NULL"),
    )
