"""`paceline runner --split`."""

import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from core.config.runners import HostSettings
from core.errors import InputError
from paceline import local_runner, node
from paceline.node import split
from runners.host.host import Resources
from runners.probes.machine import find_gpus
from tests.support.gpus import gpus, nvml_library  # noqa: F401


def test_a_node_is_split_into_equal_runners(gpus):  # noqa: F811
    gpus.install(8)
    machine = Resources(find_gpus(), range(64))
    assert [each.gpus for each in split(machine, HostSettings(), 4)] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    parts = split(machine, HostSettings(gpus="4-7", cores="0-8"), 2)
    assert [(each.gpus, each.cores) for each in parts] == [([4, 5], [0, 1, 2, 3]), ([6, 7], [4, 5, 6, 7])]
    with pytest.raises(InputError, match="Choose from 1, 2, 4, 8"):
        split(machine, HostSettings(), 3)


def test_a_machine_with_no_gpu_is_split_by_its_cores():
    assert [each.cores for each in split(Resources([], range(5)), HostSettings(), 2)] == [[0, 1], [2, 3]]
    with pytest.raises(InputError, match="need a core each"):
        split(Resources([], range(2)), HostSettings(), 3)


def test_every_runner_is_told_to_stop_before_any_is_waited_for(monkeypatch, tmp_path):
    """Each of these stand-ins ends only once both have been told."""
    waits = f"import os, sys, time; sys.stdin.read(); open(f'{tmp_path}/{{os.getpid()}}', 'w')\n"
    waits += f"while len(os.listdir('{tmp_path}')) < 2: time.sleep(0.01)"
    started, popen = [], subprocess.Popen

    def stand_in(_, **options):
        started.append(popen([sys.executable, "-S", "-c", waits], **options))
        return started[-1]

    monkeypatch.setattr(local_runner.subprocess, "Popen", stand_in)
    monkeypatch.setattr(node, "time", SimpleNamespace(sleep=Mock(side_effect=KeyboardInterrupt)))
    with pytest.raises(KeyboardInterrupt):
        node.run_node("http://127.0.0.1:1", tmp_path, "t", dict.fromkeys("ab", HostSettings()), "token")
    assert [each.returncode for each in started] == [0, 0]
