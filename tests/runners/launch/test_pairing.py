"""Arms that are launched together and take turns."""

import sys
from pathlib import Path

import psutil
import pytest

from core.config.cases import Checks
from core.protocol.jobs import Aim, took_turns
from core.protocol.results import RunResult, with_units
from runners.executor import JobProgress
from runners.launch import pairing
from runners.launch.pairing import Footprint, lack_of_room, may_have_shrunk
from runners.load.slices import cut, is_one_request_repeated, is_repeatable
from runners.probes.sampler import of_one_pass
from tests.support.gpus import GIB
from tests.support.jobs import SERVER, arm, by_case, case, job, survivors

UNCHECKED = Checks(greedy_prompts=0, questions=0)
PACED = [sys.executable, "-S", str(SERVER.with_name("paced_server.py")), "--port", "{port}"]


def ways(result):
    return [
        (run.pairing.way, run.pairing.reason) for each in result.launches for run in each.runs if run.pairing
    ]


def noting(tmp_path, name, before=""):
    """The bare server, which writes its name to a shared file at each measured request."""
    note = f"open({str(tmp_path / 'order')!r}, 'a').write({name!r} + body['messages'][-1]['content'] + '\\n')"
    source = SERVER.read_text().replace("            strike()", f"            {note}; strike()")
    (tmp_path / f"{name}.py").write_text(before + source)
    return arm(serve=["{python}", "-S", str(tmp_path / f"{name}.py"), "{port}"])


def noted(tmp_path):
    return [(line[0], line[1:]) for line in Path(tmp_path / "order").read_text().splitlines()]


def test_arms_alternate_the_same_requests_while_the_idle_one_is_stopped(run_job, tmp_path):
    stopped = []

    def look(status):
        engines = [each for each in psutil.Process().children() if str(tmp_path) in each.cmdline()[-2]]
        if status.startswith("Measuring"):
            stopped.append(sorted(each.status() == psutil.STATUS_STOPPED for each in engines))

    both = job(noting(tmp_path, "A"), noting(tmp_path, "B"), cases={"a": case(warmup=0)}, checks=UNCHECKED)
    result = run_job(both, JobProgress(on_status=look))
    assert "".join(name for name, _ in noted(tmp_path)) == "ABABABAB"
    assert len({prompt for _, prompt in noted(tmp_path)}) == 4
    assert stopped[0] == [False, True]
    assert ways(result) == [("alternating", None)] * 2
    assert [by_case(each)["a"].counts["requests"] for each in result.launches] == [4, 4]
    assert [survivors(each.log) for each in result.launches] == [[], []]


def test_the_arm_that_goes_first_changes_with_each_round(run_job, tmp_path):
    cases = {name: case(warmup=0, requests=2) for name in "ab"}
    run_job(job(noting(tmp_path, "A"), noting(tmp_path, "B"), cases=cases, rounds=2, checks=UNCHECKED))
    assert "".join(name for name, _ in noted(tmp_path)) == "AB" * 4 + "BA" * 4


def test_medians_are_paired_slice_by_slice_only_where_every_slice_is_the_same_work(run_job):
    arms = [arm(serve=[*PACED, "--ttft-ms", ms, "--gap-ms", "2"]) for ms in ("10", "90")]
    cases = {"alike": case(warmup=0), "uneven": case(warmup=0, output_tokens="2-6")}
    old, new = map(by_case, run_job(job(*arms, cases=cases, checks=UNCHECKED)).launches)
    before, after = old["alike"].pairing.median_ratios, new["alike"].pairing.median_ratios
    assert set(before) == {"ttft_p50", "tpot_p50", "itl_p50", "e2e_p50"}
    assert before["ttft_p50"] < 1 < after["ttft_p50"] == pytest.approx(1 / before["ttft_p50"])
    assert old["uneven"].pairing.median_ratios == {}
    others = case(concurrency=2), case(rate=5), case(ignore_eos=False), case(mix={"x": {}, "y": {}})
    assert not any(map(is_one_request_repeated, others))


def test_rounds_count_as_paired_only_if_every_load_went_in_slices(run_job):
    def paired(**cases):
        return took_turns(run_job(job(arm(), arm(), cases=cases, checks=UNCHECKED)).launches)

    assert paired(a=case())
    assert not paired(a=case(), b=case(requests=None, duration=0.1))


def test_energy_is_of_one_pass_and_never_includes_unmeasured_requests():
    metrics = with_units({"energy": 100, "tokens_per_joule": 2, "gpu_utilisation": 0.9})
    run = RunResult(case="a", metrics=metrics, timeline={"time_s": [0, 60]})
    assert of_one_pass(run, slices=2, passes=2, users=4).metrics["energy"].value == 50
    assert of_one_pass(run, slices=6, passes=2, users=1).metrics["energy"].value == 50
    assert set(of_one_pass(run, slices=6, passes=2, users=4).metrics) == {"gpu_utilisation"}


def test_a_noisy_load_is_sent_again_in_other_words(run_job, tmp_path):
    arms, aims = (noting(tmp_path, name) for name in "AB"), {"a": Aim(change=1e-6, affordable_s=0.1)}
    result = run_job(job(*arms, cases={"a": case(warmup=0)}, aims=aims, checks=UNCHECKED))
    old, new = (by_case(each)["a"] for each in result.launches)
    assert old.pairing.passes == new.pairing.passes > 1
    assert old.counts["requests"] == 4 * old.pairing.passes == len({prompt for _, prompt in noted(tmp_path)})


def test_slices_of_several_users_keep_the_queue_of_a_whole_run(run_job):
    """Four users share one slot, so each waits for three others. A slice that began idle would not."""
    paced = arm(serve=[*PACED, "--slots", "1", "--ttft-ms", "5", "--gap-ms", "0"])
    result = run_job(job(paced, paced, cases={"a": case(concurrency=4, requests=96)}, checks=UNCHECKED))
    run = by_case(result.launches[0])["a"]
    users = run.metrics["requests_per_s"].value * run.metrics["e2e_mean"].value
    assert (run.pairing.slices, run.counts["requests"]) == (3, 96)
    assert users == pytest.approx(4, abs=0.25)


def test_only_a_load_that_keeps_to_no_clock_is_cut():
    assert cut(case(), 3) == [range(1), range(1, 2), range(2, 3)]
    assert cut(case(concurrency=2), 35) == [range(17), range(17, 35)]
    assert cut(case(concurrency=8), 100) == cut(case(rate=5), 100) == [range(100)]
    assert [is_repeatable(each) for each in (case(rate=5), case(duration=1))] == [True, False]


def test_an_engine_that_cannot_start_beside_another_is_launched_alone(run_job, tmp_path):
    lock = f"import fcntl; held = open({str(tmp_path / 'lock')!r}, 'w'); fcntl.flock(held, 2 | 4)\n"
    result = run_job(job(noting(tmp_path, "A", lock), noting(tmp_path, "B", lock), checks=UNCHECKED))
    assert [each.failure for each in result.launches] == [None, None]
    assert ways(result) == [("sequential", "an engine failed while another was running")] * 2


def test_with_too_little_memory_or_pairing_off_one_arm_follows_the_other(run_job, monkeypatch):
    both = job(arm(), arm(), checks=UNCHECKED)
    assert set(ways(run_job(both, pairing="off"))) == {("sequential", "pairing is off on this runner")}
    monkeypatch.setattr(pairing, "free_memory_bytes", lambda: 1000)
    assert set(ways(run_job(both))) == {("sequential", "the arms do not fit in host memory together")}


def test_engines_that_fill_a_gpu_get_one_each_and_swap_them(gpus, run_job, tmp_path):
    used = "os.environ['NVML_STAND_IN'] + '/' + os.environ['CUDA_VISIBLE_DEVICES'] + '.used'"
    fills = f"import os, pathlib; pathlib.Path({used}).write_text('{72 * GIB}')\n"
    greedy = noting(tmp_path, "A", fills)
    greedy.engine = greedy.engine.model_copy(update={"max_gpus": 1})
    gpus.install(2)

    def free(_):
        gpus.install(2)

    result = run_job(job(greedy, greedy, rounds=2, checks=UNCHECKED), JobProgress(on_launch=free))
    assert set(ways(result)) == {("two_gpu_sets", None)}
    assert [(each.arm, each.log.partition("GPUs: ")[2][0]) for each in result.launches] == [
        *((0, "0"), (1, "1")),
        *((1, "0"), (0, "1")),
    ]
    alone = run_job(job(greedy, greedy, checks=UNCHECKED), gpus=[0])
    assert set(ways(alone)) == {("sequential", "the arms do not fit in GPU memory together")}


def test_arms_that_share_a_gpu_are_each_charged_only_their_own_memory(gpus, run_job, tmp_path):
    used = "pathlib.Path(os.environ['NVML_STAND_IN'], '0.used')"
    takes = f"import os, pathlib; {used}.write_text(str(int({used}.read_text()) + %d))\n"
    arms = noting(tmp_path, "A", takes % (10 * GIB)), noting(tmp_path, "B", takes % (12 * GIB))
    result = run_job(job(*arms, checks=UNCHECKED), guard="warn")
    assert set(ways(result)) == {("alternating", None)}
    assert [by_case(each)["a"].metrics["gpu_memory_peak"].value / GIB for each in result.launches] == [10, 12]


def test_no_engine_is_left_to_shrink_into_the_memory_that_is_free():
    first = Footprint(GIB, gpu_share=0.3, gpu_share_in_use=0.3, kv_tokens=1000)
    assert [lack_of_room(first, arms, 8 * GIB) for arms in (2, 3, 8)] == [None, "GPU", "host"]
    assert not may_have_shrunk(first, Footprint(GIB, 0.3, 0.6, 1000))
    assert may_have_shrunk(first, Footprint(GIB, 0.3, 0.6, 700))
    assert may_have_shrunk(first, Footprint(GIB, 0.21, 0.51))
    assert may_have_shrunk(first, Footprint(GIB, 0.65, 0.95))
