"""Imported results"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("positions", sa.Column("tracked", sa.Boolean(), server_default=sa.true(), nullable=False))
    op.add_column("trackings", sa.Column("source", sa.Text(), nullable=True))
    op.add_column("series", sa.Column("better", sa.Text(), nullable=True))
    op.create_table(
        "imported_runs",
        sa.Column("commit_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("case", sa.Text(), nullable=False),
        sa.Column("conditions_id", sa.Integer(), nullable=False),
        sa.Column("details_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["commit_id"], ["commits.id"], name=op.f("imported_runs_commit_id_fk")),
        sa.ForeignKeyConstraint(["conditions_id"], ["facts.id"], name=op.f("imported_runs_conditions_id_fk")),
        sa.ForeignKeyConstraint(["details_id"], ["facts.id"], name=op.f("imported_runs_details_id_fk")),
        sa.PrimaryKeyConstraint("commit_id", "testbed", "case", name=op.f("imported_runs_pk")),
    )
    for name in ("points_commit_id_fk", "points_run_id_fk", "points_series_id_fk", "points_pk"):
        op.drop_constraint(op.f(name), "points")
    op.drop_index(op.f("points_series_id_commit_id_index"), "points")
    op.execute(
        "ALTER TABLE points ADD CONSTRAINT points_pk"
        " PRIMARY KEY (series_id, commit_id, run_id) INCLUDE (value)"
    )
