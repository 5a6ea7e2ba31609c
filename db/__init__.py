"""The SQLAlchemy models, sessions and the embedded Postgres."""
