"""Mounts the pages on the tracker's app."""

from fastapi import FastAPI

from tracker.context import Tracker


def mount(app: FastAPI, tracker: Tracker) -> None:
    pass
