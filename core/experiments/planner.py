"""The one loop over rounds: from a definition and the launches so far to the next job."""

from collections.abc import Collection, Iterator, Sequence
from math import hypot, inf, log, log1p
from statistics import fmean

from core.config.cases import Checks, launches_in_a_turn
from core.config.experiments import Definition
from core.experiments.comparison import ArmComparison, compare_arms
from core.experiments.measurements import Measurements
from core.experiments.upgrade import CHECK_ROUNDS, check_rounds, choose
from core.metrics import ENGINE_CASE, Key, describe
from core.protocol.jobs import Aim, JobSpec, LaunchResult, Turn, balanced_turns, case_of
from core.statistics.allocation import AFFORDABLE_S, ROOM_FOR_CHANCE, noise_of_rounds
from core.statistics.comparison import MIN_ROUNDS, Verdict

NO_CHECKS = Checks(greedy_prompts=0, questions=0)


def next_job(
    definition: Definition, launches: Sequence[LaunchResult], project: str, budget_s: float | None = None
) -> JobSpec | None:
    """What is left of the earliest unfinished round, or None when the experiment is over."""
    measured = Measurements(definition, launches)
    so_far = compare_arms(measured) if definition.of_revisions and measured.rounds_begun else None
    decided = _decided(so_far, definition) if so_far else set()
    for turns in _rounds(measured, so_far):
        waiting = [(turn, cases) for turn in turns if (cases := _cases_left(measured, turn, decided))]
        if waiting:
            wanted = waiting[0][1]
            each_s = min(AFFORDABLE_S, (budget_s or inf) / definition.rounds) / len(wanted)
            return JobSpec(
                project=project,
                arms=[measured.arm(index) for index in measured.arms],
                cases={name: definition.cases[name] for name in wanted},
                turns=[turn for turn, cases in waiting if cases == wanted],
                checks=NO_CHECKS if ENGINE_CASE in decided else definition.checks,
                aims={
                    name: _aim(measured, so_far, name, each_s) for name in wanted if definition.of_revisions
                },
            )
    return None


def launches_left(definition: Definition, launches: Sequence[LaunchResult]) -> int:
    """If nothing more fails."""
    measured, arms = Measurements(definition, launches), len(definition.arms)
    left = (_cases_left(measured, turn) for turn in balanced_turns(arms, measured.rounds))
    count = sum(launches_in_a_turn({name: definition.cases[name] for name in cases}) for cases in left)
    if definition.question == "upgrade" and (count or next_job(definition, launches, "")):
        checks = CHECK_ROUNDS * launches_in_a_turn(definition.cases)
        count += checks - sum(launch.round not in measured.rounds for launch in launches) % checks
    return count


def _rounds(measured: Measurements, so_far: ArmComparison | None) -> Iterator[list[Turn]]:
    definition = measured.definition
    numbers = measured.rounds
    if so_far:
        numbers = numbers[measured.rounds_begun :] if so_far.measure_on else range(0)
    for number in numbers:
        yield balanced_turns(len(definition.arms), range(number, number + 1))
    if definition.question == "upgrade" and (arm := choose(measured).arm) is not None:
        yield from ([Turn(round=number, arm=arm)] for number in check_rounds(measured))


def _cases_left(measured: Measurements, turn: Turn, decided: Collection[str] = ()) -> list[str]:
    return [
        case
        for case in measured.definition.cases
        if not measured.tried(turn.arm, case, turn.round) and not measured.fault(turn.arm, case)
        if case not in decided
    ]


def _decided(so_far: ArmComparison, definition: Definition) -> set[str]:
    """The cases of which every gating metric has its verdict. `ENGINE_CASE` stands for the checks."""
    undecided = [each.key for each in so_far.cells if each.gating and each.verdict is Verdict.INCONCLUSIVE]
    judged = {case_of(each.key[0], definition.cases) for each in so_far.cells if each.gating}
    cases = {case for case in judged if case} - {case_of(cell, definition.cases) for cell, _ in undecided}
    if any(cell == ENGINE_CASE for cell, _ in undecided):
        # Only a launch with the project's own flags measures the engine itself, and it needs a case.
        cases -= {next((name for name, case in definition.cases.items() if case.is_plain), None)}
    is_checked = so_far.rounds >= MIN_ROUNDS and all(metric != "quality" for _, metric in undecided)
    return cases | {ENGINE_CASE} if is_checked else cases


def _aim(measured: Measurements, so_far: ArmComparison | None, case: str, affordable_s: float) -> Aim:
    """For the undecided metric that is the noisiest beside the change that it must tell from none."""
    policy = measured.definition.policy()
    gating = (each for each in (so_far.cells if so_far else ()) if each.gating)
    cells = [each for each in gating if case_of(each.key[0], measured.definition.cases) == case]
    aims = []
    for cell in cells:
        if cell.verdict is Verdict.INCONCLUSIVE and describe(cell.key[1]).unit != "ratio":
            changes, within, passes = _rounds_of(measured, cell.key)
            noise = noise_of_rounds(changes, within, passes)
            matters = log1p(policy.metric_of(cell.key).smallest_change or policy.tolerance)
            shown = abs(fmean(changes)) - ROOM_FOR_CHANCE * noise.of_round(1) if changes else 0.0
            aims.append(Aim(change=max(matters, shown), between=noise.between, within=noise.within or None))
    first = Aim(change=log1p(policy.tolerance))
    hardest = max(aims, key=lambda aim: hypot(aim.between, aim.within or 0) / aim.change, default=first)
    return hardest.model_copy(update={"affordable_s": affordable_s})


def _rounds_of(measured: Measurements, key: Key) -> tuple[list[float], list[float], list[int]]:
    """Each round's log ratio, noise in one pass, and passes, where its slices were enough to show that."""
    changes, within, passes = [], [], []
    for number, before, after in zip(measured.rounds, measured.values(0), measured.values(1), strict=True):
        runs = measured.runs(0, key[0], range(number, number + 1))
        pairing = runs[0].pairing if runs else None
        if pairing and pairing.noise and before.get(key, 0) > 0 and after.get(key, 0) > 0:
            changes.append(log(after[key] / before[key]))
            within.append(pairing.noise)
            passes.append(pairing.passes)
    return changes, within, passes
