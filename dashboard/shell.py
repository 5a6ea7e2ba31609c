"""What stands around every page, served or static: the HTML, the assets, and where they may come from."""

from pathlib import Path

ASSETS = Path(__file__).with_name("assets")
SHELL = Path(__file__).with_name("shell.html").read_text(encoding="utf-8")
POLICY = "default-src 'self' 'unsafe-inline'; img-src 'self' data: blob:"
