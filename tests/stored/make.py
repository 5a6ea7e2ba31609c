"""`python -m tests.stored.make` keeps what this version stores, for every later one to open.

Run it before a release that has a new migration. It writes a folder named for the schema's revision, with
a database dump, an archive, and what the API answered. A released folder is never written again.
"""

import gzip
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import create_engine

from db.embedded import EmbeddedPostgres
from migrations.upgrade import upgrade
from tests.stored.story import StoredRig, answers, import_history, tell
from tests.support.mailbox import Mailbox
from tests.support.repository import Repository
from tracker.archive.export import write_archive


def dump(server):
    where = ["--host", server.sockets, "--username", server.url.username, server.url.database]
    text = subprocess.check_output([server.binaries / "pg_dump", "--no-owner", "--inserts", *where])
    # Only some versions of psql know these lines, and only newer servers know that setting.
    skipped = (b"\\restrict", b"\\unrestrict", b"SET transaction_timeout")
    return b"".join(line for line in text.splitlines(keepends=True) if not line.startswith(skipped))


def main(scratch):
    server = EmbeddedPostgres(scratch / "postgres")
    with server.running(), Mailbox() as mailbox:
        upgrade(create_engine(server.url))
        rig = StoredRig(Repository(scratch / "engine"), mailbox, server.url, scratch / "tracker")
        tell(rig)
        import_history(server.url, scratch)
        folder = Path(__file__).with_name(rig.sql("SELECT version_num FROM alembic_version")[0][0])
        if folder.exists():
            sys.exit(f"{folder} exists: this schema is already kept.")
        rig.sql("DELETE FROM tokens WHERE name LIKE '%.token'")  # Their names hold this machine's paths.
        folder.mkdir()
        (folder / "answers.json").write_text(json.dumps(answers(rig), indent=1) + "\n")
        (folder / "dump.sql.gz").write_bytes(gzip.compress(dump(server), mtime=0))
        write_archive(rig.database, folder / "archive.zip")
        rig.close()


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
