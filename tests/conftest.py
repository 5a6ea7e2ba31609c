import os
import uuid

import pytest
from hypothesis import settings
from sqlalchemy import create_engine, text

from db.embedded import EmbeddedPostgres
from migrations.upgrade import upgrade
from tests.support.mailbox import Mailbox
from tests.support.repository import Repository
from tests.support.rig import Rig

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """No test touches the developer's own state."""
    for name in [name for name in os.environ if name.startswith("PACELINE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PACELINE_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    """One server for all tests, with a migrated database to copy."""
    server = EmbeddedPostgres(tmp_path_factory.mktemp("postgres"))
    with server.running():
        admin = create_engine(server.url, isolation_level="AUTOCOMMIT")
        with admin.connect() as connection:
            connection.execute(text("ALTER SYSTEM SET fsync = off"))
            connection.execute(text("SELECT pg_reload_conf()"))
            connection.execute(text("CREATE DATABASE migrated"))
        migrated = create_engine(server.url.set(database="migrated"))
        upgrade(migrated)
        migrated.dispose()
        yield admin
        admin.dispose()


@pytest.fixture
def new_database(postgres):
    names = []

    def create(template="migrated"):
        names.append(f"test_{uuid.uuid4().hex}")
        with postgres.connect() as connection:
            connection.execute(text(f"CREATE DATABASE {names[-1]} TEMPLATE {template}"))
        return postgres.url.set(database=names[-1])

    yield create
    with postgres.connect() as connection:
        for name in names:
            connection.execute(text(f"DROP DATABASE {name} WITH (FORCE)"))


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "engine")


@pytest.fixture
def mailbox():
    with Mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def rig(repo, mailbox, new_database, tmp_path):
    """A tracker that follows `repo`. See `Rig`."""
    rig = Rig(repo, mailbox, new_database(), tmp_path / "tracker")
    yield rig
    rig.close()
