"""`python -m migrations "What changed"` drafts the revision that makes the schema equal the models."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from alembic import command

from db.database import open_database
from migrations.upgrade import alembic_config, upgrade

if __name__ == "__main__":
    number = len(list((Path(__file__).parent / "versions").glob("0*.py"))) + 1
    with TemporaryDirectory() as home, open_database(Path(home)) as database:
        upgrade(database.engine)
        with database.engine.begin() as connection:
            command.revision(alembic_config(connection), sys.argv[1], True, rev_id=f"{number:04}")
