"""What each release stored."""

import gzip
from pathlib import Path

import psycopg

FOLDERS = sorted(Path(__file__).parent.glob("0*"))


def load_dump(folder, url):
    with psycopg.connect(url.set(drivername="postgresql").render_as_string()) as connection:
        connection.execute(gzip.decompress((folder / "dump.sql.gz").read_bytes()))
    return url
