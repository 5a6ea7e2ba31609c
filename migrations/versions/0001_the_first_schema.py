"""The first schema"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "facts",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("content", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("facts_pk")),
        sa.UniqueConstraint("digest", name=op.f("facts_digest_unique")),
    )
    op.create_table(
        "projects",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("needs_judging", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("projects_pk")),
        sa.UniqueConstraint("name", name=op.f("projects_name_unique")),
    )
    op.create_table(
        "runners",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("identity", sa.Text(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("hardware", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("off_duty", sa.Text(), nullable=True),
        sa.Column("paused", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("runners_pk")),
        sa.UniqueConstraint("name", name=op.f("runners_name_unique")),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("tokens_pk")),
        sa.UniqueConstraint("digest", name=op.f("tokens_digest_unique")),
    )
    op.create_table(
        "branches",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("branches_project_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("branches_pk")),
        sa.UniqueConstraint("project_id", "name", name=op.f("branches_project_id_name_unique")),
    )
    op.create_table(
        "commits",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("sha", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("author_email", sa.Text(), nullable=False),
        sa.Column("committed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("files", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("file_count", sa.Integer(), nullable=False),
        sa.Column("ignored", sa.Boolean(), nullable=False),
        sa.Column("tag", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("commits_project_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("commits_pk")),
        sa.UniqueConstraint("project_id", "sha", name=op.f("commits_project_id_sha_unique")),
    )
    op.create_table(
        "mirrors",
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("hints", sa.Integer(), nullable=False),
        sa.Column("fetched_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("mirrors_project_id_fk")),
        sa.PrimaryKeyConstraint("project_id", name=op.f("mirrors_pk")),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=True),
        sa.Column("channel", sa.Text(), nullable=False),
        sa.Column("recipients", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column(
            "next_attempt_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False
        ),
        sa.Column("sent_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("outbox_project_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("outbox_pk")),
        sa.UniqueConstraint("key", name=op.f("outbox_key_unique")),
    )
    op.create_index(
        op.f("outbox_next_attempt_at_index"),
        "outbox",
        ["next_attempt_at"],
        unique=False,
        postgresql_where=sa.text("sent_at IS NULL"),
    )
    op.create_table(
        "series",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("case", sa.Text(), nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("unit", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("series_project_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("series_pk")),
        sa.UniqueConstraint(
            "project_id",
            "testbed",
            "case",
            "metric",
            name=op.f("series_project_id_testbed_case_metric_unique"),
        ),
    )
    op.create_table(
        "investigations",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("branch_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("base_id", sa.Integer(), nullable=False),
        sa.Column("head_id", sa.Integer(), nullable=False),
        sa.Column("suspicion", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=True),
        sa.Column("outcome", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=True),
        sa.ForeignKeyConstraint(["base_id"], ["commits.id"], name=op.f("investigations_base_id_fk")),
        sa.ForeignKeyConstraint(["branch_id"], ["branches.id"], name=op.f("investigations_branch_id_fk")),
        sa.ForeignKeyConstraint(["head_id"], ["commits.id"], name=op.f("investigations_head_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("investigations_pk")),
    )
    op.create_index(op.f("investigations_branch_id_index"), "investigations", ["branch_id"], unique=False)
    op.create_table(
        "notes",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("commit_id", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["commit_id"], ["commits.id"], name=op.f("notes_commit_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("notes_pk")),
    )
    op.create_index(op.f("notes_commit_id_index"), "notes", ["commit_id"], unique=False)
    op.create_table(
        "positions",
        sa.Column("branch_id", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("commit_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["branch_id"], ["branches.id"], name=op.f("positions_branch_id_fk")),
        sa.ForeignKeyConstraint(["commit_id"], ["commits.id"], name=op.f("positions_commit_id_fk")),
        sa.PrimaryKeyConstraint("branch_id", "position", name=op.f("positions_pk")),
        sa.UniqueConstraint("commit_id", "branch_id", name=op.f("positions_commit_id_branch_id_unique")),
    )
    op.create_table(
        "experiments",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("project_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("cases", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("investigation_id", sa.Integer(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("definition", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=True),
        sa.Column("title", sa.Text(), nullable=True),
        sa.Column("schedule", sa.Text(), nullable=True),
        sa.Column("verdict", sa.Text(), nullable=True),
        sa.Column("conclusion", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["investigation_id"], ["investigations.id"], name=op.f("experiments_investigation_id_fk")
        ),
        sa.ForeignKeyConstraint(["project_id"], ["projects.id"], name=op.f("experiments_project_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("experiments_pk")),
    )
    op.create_index(
        op.f("experiments_investigation_id_index"), "experiments", ["investigation_id"], unique=False
    )
    op.create_index(
        op.f("experiments_schedule_id_index"),
        "experiments",
        ["schedule", "id"],
        unique=False,
        postgresql_where=sa.text("purpose = 'question'"),
    )
    op.create_table(
        "regressions",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("branch_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("investigation_id", sa.Integer(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("base_id", sa.Integer(), nullable=False),
        sa.Column("head_id", sa.Integer(), nullable=False),
        sa.Column("culprit_id", sa.Integer(), nullable=True),
        sa.Column("recovered_by_id", sa.Integer(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("finding", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=True),
        sa.Column("combination", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=True),
        sa.Column("triage", sa.Text(), nullable=True),
        sa.Column("note", sa.Text(), nullable=True),
        sa.Column("bug_url", sa.Text(), nullable=True),
        sa.Column("announced", sa.Boolean(), nullable=False),
        sa.Column("message_id", sa.Text(), nullable=True),
        sa.Column("subject", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.ForeignKeyConstraint(["base_id"], ["commits.id"], name=op.f("regressions_base_id_fk")),
        sa.ForeignKeyConstraint(["branch_id"], ["branches.id"], name=op.f("regressions_branch_id_fk")),
        sa.ForeignKeyConstraint(["culprit_id"], ["commits.id"], name=op.f("regressions_culprit_id_fk")),
        sa.ForeignKeyConstraint(["head_id"], ["commits.id"], name=op.f("regressions_head_id_fk")),
        sa.ForeignKeyConstraint(
            ["investigation_id"], ["investigations.id"], name=op.f("regressions_investigation_id_fk")
        ),
        sa.ForeignKeyConstraint(
            ["recovered_by_id"], ["commits.id"], name=op.f("regressions_recovered_by_id_fk")
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("regressions_pk")),
    )
    op.create_index(
        op.f("regressions_branch_id_testbed_index"), "regressions", ["branch_id", "testbed"], unique=False
    )
    op.create_index(
        op.f("regressions_investigation_id_index"), "regressions", ["investigation_id"], unique=False
    )
    op.create_table(
        "arms",
        sa.Column("experiment_id", sa.Integer(), nullable=False),
        sa.Column("index", sa.Integer(), nullable=False),
        sa.Column("commit_id", sa.Integer(), nullable=True),
        sa.Column("engine", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=False),
        sa.ForeignKeyConstraint(["commit_id"], ["commits.id"], name=op.f("arms_commit_id_fk")),
        sa.ForeignKeyConstraint(["experiment_id"], ["experiments.id"], name=op.f("arms_experiment_id_fk")),
        sa.PrimaryKeyConstraint("experiment_id", "index", name=op.f("arms_pk")),
    )
    op.create_index(op.f("arms_commit_id_index"), "arms", ["commit_id"], unique=False)
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer(), sa.Identity(always=False), nullable=False),
        sa.Column("experiment_id", sa.Integer(), nullable=False),
        sa.Column("first_round", sa.Integer(), nullable=False),
        sa.Column("rounds", sa.Integer(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("not_before", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.Column("runner_id", sa.Integer(), nullable=True),
        sa.Column("lease", sa.Text(), nullable=True),
        sa.Column("leased_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease_ends_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("log_tail", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["experiment_id"], ["experiments.id"], name=op.f("jobs_experiment_id_fk")),
        sa.ForeignKeyConstraint(["runner_id"], ["runners.id"], name=op.f("jobs_runner_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("jobs_pk")),
    )
    op.create_index(op.f("jobs_experiment_id_index"), "jobs", ["experiment_id"], unique=False)
    op.create_index(
        op.f("jobs_priority_id_index"),
        "jobs",
        ["priority", "id"],
        unique=False,
        postgresql_where=sa.text("state IN ('queued', 'leased')"),
    )
    op.create_index(op.f("jobs_runner_id_index"), "jobs", ["runner_id"], unique=False)
    op.create_table(
        "launches",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("arm", sa.Integer(), nullable=False),
        sa.Column("round", sa.Integer(), nullable=False),
        sa.Column("cases", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("duration_s", sa.Double(), nullable=False),
        sa.Column("failure_kind", sa.Text(), nullable=True),
        sa.Column("failure_cause", sa.Text(), nullable=True),
        sa.Column("answers_id", sa.Integer(), nullable=True),
        sa.Column("log", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["answers_id"], ["facts.id"], name=op.f("launches_answers_id_fk")),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("launches_job_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("launches_pk")),
    )
    op.create_index(op.f("launches_job_id_index"), "launches", ["job_id"], unique=False)
    op.create_table(
        "trackings",
        sa.Column("commit_id", sa.Integer(), nullable=False),
        sa.Column("testbed", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("job_id", sa.Integer(), nullable=True),
        sa.Column("scanned", sa.Boolean(), server_default=sa.text("true"), nullable=False),
        sa.ForeignKeyConstraint(["commit_id"], ["commits.id"], name=op.f("trackings_commit_id_fk")),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("trackings_job_id_fk")),
        sa.PrimaryKeyConstraint("commit_id", "testbed", name=op.f("trackings_pk")),
    )
    op.create_index(
        "trackings_failed_index",
        "trackings",
        ["testbed", "commit_id"],
        unique=False,
        postgresql_where=sa.text("state = 'failed'"),
    )
    op.create_index(op.f("trackings_job_id_index"), "trackings", ["job_id"], unique=False)
    op.create_index(
        "trackings_queued_index",
        "trackings",
        ["testbed", "commit_id"],
        unique=False,
        postgresql_where=sa.text("state = 'queued'"),
    )
    op.create_index(
        "trackings_unscanned_index",
        "trackings",
        ["testbed", "commit_id"],
        unique=False,
        postgresql_where=sa.text("NOT scanned"),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("launch_id", sa.BigInteger(), nullable=False),
        sa.Column("case", sa.Text(), nullable=False),
        sa.Column("valid", sa.Boolean(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=True),
        sa.Column("warnings", postgresql.JSONB(astext_type=sa.Text()), nullable=False),
        sa.Column("counts", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=False),
        sa.Column("metrics", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=False),
        sa.Column(
            "distributions", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=False
        ),
        sa.Column("timeline", postgresql.JSONB(none_as_null=True, astext_type=sa.Text()), nullable=False),
        sa.Column("levels", postgresql.JSONB(astext_type=sa.Text()), server_default="[]", nullable=False),
        sa.Column("conditions_id", sa.Integer(), nullable=False),
        sa.Column("details_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["conditions_id"], ["facts.id"], name=op.f("runs_conditions_id_fk")),
        sa.ForeignKeyConstraint(["details_id"], ["facts.id"], name=op.f("runs_details_id_fk")),
        sa.ForeignKeyConstraint(["launch_id"], ["launches.id"], name=op.f("runs_launch_id_fk")),
        sa.PrimaryKeyConstraint("id", name=op.f("runs_pk")),
    )
    op.create_index(
        op.f("runs_case_launch_id_index"),
        "runs",
        ["case", "launch_id"],
        unique=False,
        postgresql_include=["valid", "conditions_id"],
    )
    op.create_index(op.f("runs_launch_id_index"), "runs", ["launch_id"], unique=False)
    op.create_table(
        "points",
        sa.Column("series_id", sa.Integer(), nullable=False),
        sa.Column("commit_id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["commit_id"], ["commits.id"], name=op.f("points_commit_id_fk")),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("points_run_id_fk")),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=op.f("points_series_id_fk")),
        sa.PrimaryKeyConstraint("series_id", "commit_id", "run_id", name=op.f("points_pk")),
    )
    op.create_index(
        op.f("points_series_id_commit_id_index"),
        "points",
        ["series_id", "commit_id"],
        unique=False,
        postgresql_include=["value"],
    )
