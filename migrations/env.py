"""Alembic's entry point. The caller hands over the connection and owns the transaction."""

from alembic import context

from db.models import Base

context.configure(connection=context.config.attributes["connection"], target_metadata=Base.metadata)
context.run_migrations()
