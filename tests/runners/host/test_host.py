import subprocess
import sys
import threading
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import psutil
import pytest

from core.errors import InputError
from core.hosts import HostSettings
from runners.host import locks
from runners.host.host import Host
from runners.host.shares import Share, own_share, share_for
from tests.support.waiting import alive, eventually

MACHINE = Share([SimpleNamespace(index=index) for index in range(4)], range(10))
RUNNER = """
import sys, threading, time
from pathlib import Path
from runners.host.host import Host
from runners.processes.log import Log

with Host(Path(sys.argv[1]), "one") as host, Log() as log:
    supervisor = host.supervisor(log, threading.Event(), [])
    with supervisor.start(["sleep", "600"], cleanup=["touch", sys.argv[1] + "/cleaned"]) as child:
        print(child.popen.pid, flush=True)
        time.sleep(600)
"""


class Busy(Exception):
    pass


def give_up(_):
    raise Busy


def indices(share):
    return [gpu.index for gpu in share.gpus], list(share.cores)


@pytest.mark.parametrize(
    ("settings", "share"),
    [
        ({}, ([0, 1, 2, 3], list(range(10)))),
        ({"gpus": [1]}, ([1], [2, 3])),
        ({"gpus": [2, 3], "build_cores": "0-1"}, ([2, 3], [6, 7, 8, 9])),
        ({"gpus": [], "cores": [9]}, ([], [9])),
    ],
)
def test_a_runners_share(settings, share):
    assert indices(own_share(MACHINE, HostSettings(**settings))) == share


def test_a_case_that_needs_more_gpus_takes_the_machine():
    own = own_share(MACHINE, HostSettings(gpus=[2, 3]))
    assert indices(share_for(1, own, MACHINE)) == ([2], [4, 5, 6, 7])
    assert indices(share_for(4, own, MACHINE)) == ([0, 1, 2, 3], list(range(10)))


def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match=r"cannot use GPU 4 on this machine. Choose from 0, 1, 2, 3"):
        own_share(MACHINE, HostSettings(gpus=[4]))


def test_runners_with_different_homes_still_take_turns_on_a_gpu(gpus, tmp_path):
    with Host(tmp_path / "a", "a") as one, Host(tmp_path / "b", "b") as other:
        with one.measuring(one.own, give_up), pytest.raises(Busy), other.measuring(other.own, give_up):
            pass
        with other.measuring(other.own, give_up):
            assert other.gpu_environment(other.own)["CUDA_VISIBLE_DEVICES"] == "0"


def test_builds_share_cores_with_each_other_but_not_with_a_measurement(tmp_path):
    with Host(tmp_path, "a") as one, Host(tmp_path, "b") as other:
        with one.building(give_up), other.building(give_up), pytest.raises(Busy):
            other.measuring(other.own, give_up).__enter__()
        with one.measuring(one.own, give_up), pytest.raises(Busy):
            other.building(give_up).__enter__()


def test_a_job_that_drains_the_machine_goes_before_a_runner_that_comes_straight_back(tmp_path):
    first, second = tmp_path / "gpu-0", tmp_path / "gpu-1"
    order, waiting = [], threading.Event()

    def drain():
        with locks.hold([first, second], lambda _: (waiting.set(), time.sleep(0.2))):
            order.append("whole machine")

    thread = threading.Thread(target=drain)
    with locks.hold([second], give_up):
        thread.start()
        assert waiting.wait(30)
    with locks.hold([second], lambda _: time.sleep(0.001)):
        order.append("one GPU")
    thread.join()
    assert order == ["whole machine", "one GPU"]


def test_a_name_is_used_by_one_runner_at_a_time(tmp_path):
    with Host(tmp_path, "../a") as host:
        with pytest.raises(InputError, match="already running"):
            Host(tmp_path, "../a").__enter__()
        assert host.scratch.is_dir()
    with Host(tmp_path, "../a"):
        assert not host.scratch.exists()


def test_outside_its_hours_a_runner_says_why(tmp_path):
    day = f"{datetime.now() + timedelta(days=3):%a}"
    assert Host(tmp_path, "a", HostSettings(hours=day)).off_duty() == f"outside its hours ({day})"
    assert Host(tmp_path, "a").off_duty() is None


@pytest.fixture
def runner(tmp_path):
    with subprocess.Popen([sys.executable, "-c", RUNNER, tmp_path], stdout=subprocess.PIPE) as process:
        yield process, int(process.stdout.readline())
        process.kill()


def test_nothing_outlives_a_runner_that_is_killed(runner, tmp_path):
    process, _ = runner
    children = psutil.Process(process.pid).children()
    process.kill()
    eventually(lambda: not any(alive(child.pid) for child in children))
    assert len(children) == 2
    assert (tmp_path / "cleaned").exists()


def test_the_next_runner_ends_what_was_left_when_the_watchdog_was_killed_too(runner, tmp_path):
    process, engine = runner
    with Host(tmp_path, "neighbour"):
        assert alive(engine)
    [watchdog] = [child for child in psutil.Process(process.pid).children() if child.pid != engine]
    watchdog.kill()
    process.kill()
    process.wait()
    assert alive(engine)
    with Host(tmp_path, "one"):
        assert not alive(engine)
