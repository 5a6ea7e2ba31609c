"""Takes a suspected change from its detection to its cause.

The series around each new point are searched, and each suspicion opens an investigation. An investigation
is replayed from its stored evidence, and then queues its next measurement or records its findings. Speeds are
compared only between commits that did the same work.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sqlalchemy.orm import Session

from core.metrics import ENGINE_CASE, TOKEN_TOLERANCE, cases_of
from core.protocol import jobs
from core.regressions.detection import NEARBY, suspect
from core.regressions.findings import (
    REASONS,
    BisectionJob,
    BisectionResult,
    Finding,
    KnownSuspicion,
    Outcome,
    Suspicion,
    merge,
    same_cause,
)
from core.regressions.history import WINDOW
from core.regressions.investigation import investigate, is_seen_again, points_to_resume, unconfirmed
from core.regressions.persistence import REACH, Neighbourhood
from core.regressions.work import by_work, same_work
from core.scheduling.queue import can_wait, is_too_faint
from db.models import Investigation, Job, Position, Regression, Tracking
from db.states import CommitState, JobState, Purpose, RegressionKind, RegressionState, Triage
from tracker.history.branches import positions_on
from tracker.lifecycle.commits import HAS_RESULT
from tracker.lifecycle.jobs import NO_RUNNER_CAME, UNFINISHED, Cases, cancel_jobs, jobs_of
from tracker.lifecycle.regressions import (
    BY_TRACKER,
    CLOSING_TRIAGE,
    FINDING,
    HALTED,
    INVESTIGATED,
    NOT_CLOSED,
    OUTCOME,
    REWRITTEN,
    SETTLED,
    SUSPICION,
    UNRESOLVED,
    dismiss,
    known,
    move_regression,
    record_event,
    resume,
    set_triage,
    suspect_change,
    to_json,
)
from tracker.regressions.attempts import MOST_LOST_JOBS, LineSurvey, survey_of
from tracker.regressions.line import StoredLine, history_of, machine_shifts_on
from tracker.store.launches import launches_of, recorded

CONFIRMED = "Interleaved rounds of the commits before and after it show the change."
FADED = "Later results no longer show it."
DROPPED = (RegressionState.DISMISSED, RegressionState.MERGED)
UNDER_WAY = Investigation.outcome.is_(None) & Investigation.suspicion.is_not(None)


def raise_suspicions(line: StoredLine) -> None:
    shifts = machine_shifts_on(line.session, line.branch.project_id, line.testbed)
    backlog = line.backlog()
    for cases in line.schedules:
        for window in windows(line, cases):
            search = partial(suspect, known=known_in(line, window), policy=line.policy, shifts=shifts)
            histories = by_work(history_of(line, window, cases))
            for suspicion in (each for own in histories for each in search(own, backfilling=bool(backlog))):
                is_busy = bool(line.investigations(UNDER_WAY))
                faint = is_too_faint(suspicion, line.policy.tolerance, len(backlog), is_busy)
                if not faint and not can_wait(suspicion, backlog, oldest_regression(line)):
                    open_investigation(line, suspicion)


def oldest_regression(line: StoredLine) -> int | None:
    unresolved = line.findings(Regression.kind == RegressionKind.REGRESSION, Regression.state.in_(UNRESOLVED))
    return min((finding.base for _, finding in unresolved), default=None)


def windows(line: StoredLine, cases: Cases) -> Iterator[list[int]]:
    """The newest points, and those around any older commit that has just been measured."""
    window = line.before(None, WINDOW, cases)
    if window:
        yield window
    for position in reversed(line.positions(~Tracking.scanned, HAS_RESULT)):
        if len(window) == WINDOW and position < window[WINDOW // 4]:
            older = line.before(position, WINDOW // 2, cases)
            if (older and older[0] < window[0]) or position < window[0]:
                window = older + line.since(position, WINDOW - len(older), cases)
                yield window


def known_in(line: StoredLine, window: list[int]) -> list[KnownSuspicion]:
    near = line.holds(Investigation.head_id, Position.position >= window[0])
    raised = line.investigations(Investigation.suspicion.is_not(None), near)
    return [known(row) for row in raised if still_holds(line, row)]


def still_holds(line: StoredLine, investigation: Investigation) -> bool:
    """False once a force-push, or a release between two others, has moved its commits."""
    suspicion = known(investigation).suspicion
    line.learn_places([suspicion.base, suspicion.head])
    ends = line.known_ids.get(suspicion.base), line.known_ids.get(suspicion.head)
    return ends == (investigation.base_id, investigation.head_id)


def open_investigation(line: StoredLine, suspicion: Suspicion) -> None:
    investigation = line.investigation_between(suspicion.base, suspicion.head)
    investigation.suspicion = to_json(SUSPICION, suspicion)
    kind = RegressionKind.REGRESSION if suspicion.worse else RegressionKind.IMPROVEMENT
    finding = to_json(FINDING, Finding(suspicion.base, suspicion.head, suspicion.shifts))
    suspect_change(line.session, investigation, kind, "A change shows in the history.", finding=finding)


def resume_investigations(line: StoredLine) -> None:
    """Those whose triage was undone, and the inconclusive ones that later results still show."""
    ended = Regression.state.in_((RegressionState.UNCONFIRMED, RegressionState.DISMISSED))
    for regression in line.regressions(ended, Regression.reason.in_(HALTED.values()), NOT_CLOSED):
        resume(line.session, regression, "The triage that ended its investigation was taken back.")
    for regression in line.regressions(Regression.state == RegressionState.INCONCLUSIVE):
        investigation = line.session.get_one(Investigation, regression.investigation_id)
        if not still_holds(line, investigation):
            give_up(line, investigation, regression, REWRITTEN)
        elif regression.triage in CLOSING_TRIAGE:
            halt(line, investigation, regression)
        else:
            look_again(line, investigation, regression)


def look_again(line: StoredLine, investigation: Investigation, regression: Regression) -> None:
    stored = known(investigation)
    needed = points_to_resume(stored.outcome or Outcome())
    if points_since(line, stored.suspicion, needed) < needed:
        return
    others = [each for each in known_in(line, around(line, stored.suspicion)) if each != stored]
    if again := next(seen_again(line, stored.suspicion, others, confirmable=True), None):
        ended = len(steps_in(jobs_of(line.session, investigation.id)))
        investigation.suspicion = to_json(SUSPICION, replace(again, earlier_results=ended))
        investigation.base_id, investigation.head_id = line.commit_at(again.base), line.commit_at(again.head)
        resume(line.session, regression, "Later results still show it.")
    else:
        give_up(line, investigation, regression, FADED)


def points_since(line: StoredLine, suspicion: Suspicion, most: int | None = None) -> int:
    return len(line.since(suspicion.base + 1, most, line.schedule_of(suspicion.cases[0])))


def around(line: StoredLine, suspicion: Suspicion) -> list[int]:
    cases = line.schedule_of(suspicion.cases[0])
    return line.before(suspicion.head, WINDOW, cases) + line.since(suspicion.head, WINDOW, cases)


def seen_again(
    line: StoredLine, suspicion: Suspicion, others: Sequence[KnownSuspicion], *, confirmable: bool
) -> Iterator[Suspicion]:
    """What a fresh search finds in its range. One that no runner can confirm is the stricter."""
    for history in by_work(history_of(line, around(line, suspicion), line.schedule_of(suspicion.cases[0]))):
        for other in suspect(history, others, line.policy, confirmable):
            if is_seen_again(suspicion, other):
                yield other


def advance_investigations(line: StoredLine, surveyed: LineSurvey) -> None:
    for row in line.investigations(UNDER_WAY):
        advance(line, row, surveyed)


def advance(line: StoredLine, investigation: Investigation, surveyed: LineSurvey) -> None:
    (regression,) = line.regressions(Regression.investigation_id == investigation.id)
    suspicion = still_configured(line, known(investigation).suspicion)
    jobs = jobs_of(line.session, investigation.id)
    commits = {arm.commit_id for job in jobs for arm in job.experiment.arms if arm.commit_id}
    positions = positions_on(line.session, line.branch.id, commits)
    if not still_holds(line, investigation) or commits != positions.keys():
        return give_up(line, investigation, regression, REWRITTEN)
    if regression.triage in CLOSING_TRIAGE:
        return halt(line, investigation, regression)
    if not suspicion.clues:
        return give_up(line, investigation, regression, "Its cases have left the configuration.")
    if any(job.state in UNFINISHED for job in jobs):
        return None
    ended = steps_in(jobs)
    latest = ended[suspicion.earlier_results :][-MOST_LOST_JOBS:]
    is_lost = sum(all(job.state == JobState.ABANDONED for job in parts) for parts in latest) == MOST_LOST_JOBS
    if is_lost or (jobs and jobs[-1].status == NO_RUNNER_CAME):
        if any(seen_again(line, suspicion, [], confirmable=False)):
            return conclude(line, investigation, regression, unconfirmed(suspicion))
        if is_lost:
            return conclude(line, investigation, regression, Outcome(dismissal="inconclusive"))
    step = next_step(line, suspicion, ended, positions, surveyed, investigation.id)
    if isinstance(step, BisectionJob):
        if step.confirmed:
            move_regression(line.session, regression, RegressionState.CONFIRMED, CONFIRMED)
        else:
            move_regression(line.session, regression, RegressionState.SUSPECTED, "It needs more rounds.")
        regression.base_id, regression.head_id = line.commit_at(step.base), line.commit_at(step.head)
        # Counting on from the last job keeps the order of the arms alternating.
        done = max((job.first_round + job.rounds for job in jobs), default=0)
        return line.measure(
            investigation, Purpose.INVESTIGATE, step.commits, step.cases, range(done, done + step.rounds)
        )
    return conclude(line, investigation, regression, step)


def steps_in(jobs: Sequence[Job]) -> list[list[Job]]:
    """The jobs of each step that was not cancelled. One that was spread over several runners has several."""
    steps: dict[int, list[Job]] = {}
    for job in jobs:
        if job.state != JobState.CANCELLED:
            steps.setdefault(job.step_id, []).append(job)
    return list(steps.values())


def still_configured(line: StoredLine, suspicion: Suspicion) -> Suspicion:
    """Without the cases that have left the configuration, for which no job would bring any round."""
    kept = {case for case in suspicion.cases if case == ENGINE_CASE or line.configured_case(case)}
    clues = tuple(clue for clue in suspicion.clues if clue.case in kept)
    return replace(suspicion, clues=clues, shifts=tuple(s for s in suspicion.shifts if s.key[0] in kept))


def next_step(
    line: StoredLine,
    suspicion: Suspicion,
    ended: Sequence[Sequence[Job]],
    positions: dict[int, int],
    surveyed: LineSurvey,
    investigation_id: int,
) -> BisectionJob | Outcome:
    """A bisection can measure a commit that was only passed over, and one that may have failed by chance."""
    survey = surveyed.survey
    if suspicion.base < surveyed.complete_from:
        survey = survey_of(line, Position.position.between(suspicion.base - NEARBY, suspicion.head + NEARBY))
    names = {case: line.configured_case(case) or ENGINE_CASE for case in suspicion.cases}
    near = range(suspicion.base - REACH, suspicion.head + REACH + 1)
    in_range = Position.position.between(near[0], near[-1])
    line.learn_places(near)
    skipped = {*near} - line.known_ids.keys()
    skipped |= {*line.positions(Tracking.state == CommitState.SKIPPED, ~Tracking.passed_over, in_range)}
    others = line.findings(Regression.state.not_in(DROPPED), since=near[0])
    steps = {finding.head for row, finding in others if row.investigation_id != investigation_id}
    failing = {
        each.case: survey.unusable(names[each.case], each.case, each.positions[0]) for each in suspicion.clues
    }
    tolerances = {case: survey.tolerance(name, case) for case, name in names.items()}
    evidence = [evidence_of(line.session, parts, positions, tolerances) for parts in ended]
    return investigate(
        suspicion,
        evidence,
        skipped,
        line.policy,
        failing,
        survey.tries_needed(names.values()),
        Neighbourhood(near, steps),
    )


def conclude(line: StoredLine, row: Investigation, regression: Regression, outcome: Outcome) -> None:
    if outcome.dismissal == "inconclusive":
        outcome = replace(outcome, points=points_since(line, known(row).suspicion))
        regression.reason = why = REASONS["inconclusive"]
        move_regression(line.session, regression, RegressionState.INCONCLUSIVE, why)
    elif outcome.dismissal:
        dismiss(line.session, regression, REASONS[outcome.dismissal])
    else:
        record_findings(line, regression, outcome.findings)
    row.outcome, line.has_ended_investigations = to_json(OUTCOME, outcome), True


def halt(line: StoredLine, investigation: Investigation, regression: Regression) -> None:
    """A person has closed it. It stays as an unconfirmed change, so that its range is not raised again."""
    cancel_jobs(line.session, Job.experiment.has(investigation_id=investigation.id))
    ((_, finding),) = line.findings(Regression.id == regression.id)
    finding = replace(finding, reason="unconfirmed")
    investigation.outcome, line.has_ended_investigations = to_json(OUTCOME, Outcome((finding,))), True
    regression.finding, regression.reason = to_json(FINDING, finding), HALTED[Triage(regression.triage or "")]
    move_regression(line.session, regression, RegressionState.UNCONFIRMED, regression.reason)


def give_up(line: StoredLine, investigation: Investigation, regression: Regression, why: str) -> None:
    cancel_jobs(line.session, Job.experiment.has(investigation_id=investigation.id))
    investigation.outcome = to_json(OUTCOME, Outcome(dismissal="noise"))
    line.has_ended_investigations = True
    dismiss(line.session, regression, why)


def evidence_of(
    session: Session, parts: Sequence[Job], positions: dict[int, int], tolerances: Mapping[str, float]
) -> BisectionResult:
    """One step's rounds. In each, both arms of a case ran on one runner in one attempt, so they pair.

    A round leaves out each case in which its two commits did not do the same work.
    """
    job = parts[0]
    places = [positions[arm.commit_id or 0] for arm in job.experiment.arms]
    launches = [recorded(launch) for part in parts for launch in launches_of(session, part)]
    unlike = jobs.arms_lacking_kernels(launches)
    failed = [places[each.arm] for each in launches if each.failure or each.arm in unlike]
    rounds = []
    for arms in jobs.values_by_round(launches).values():
        sides = {places[arm]: values for arm, values in arms.items() if values and arm not in unlike}
        if len(sides) == 2:
            one, other = sides.values()
            alike = {
                case
                for case in cases_of(list(one))
                if same_work(case, one, other, tolerances.get(case, TOKEN_TOLERANCE))
            }
            sides = {
                place: {k: v for k, v in values.items() if k[0] in alike} for place, values in sides.items()
            }
        rounds.append(sides)
    return BisectionResult(tuple(rounds), frozenset(failed), str(job.runner_id), jobs.took_turns(launches))


def record_findings(line: StoredLine, suspected: Regression, findings: Sequence[Finding]) -> None:
    """Findings that share a cause are one regression. The suspected one takes the first that is new."""
    twin_id = None
    was_worse = suspected.kind == RegressionKind.REGRESSION
    for finding in sorted(findings, key=lambda finding: finding.worse != was_worse):
        if twins := twins_of(line, suspected, finding):
            (twin, earlier), *wider = twins
            is_proven = twin.state != RegressionState.INCONCLUSIVE
            settle(line, twin, merge(earlier, finding) if is_proven else finding)
            why = f"It was taken over from regression {suspected.id}, which has the same cause."
            set_triage(line.session, twin, twin.triage or suspected.triage, why, BY_TRACKER)
            twin_id = twin.id
            # A range that this finding explains would count its loss a second time.
            for other, own in wider:
                if own.reason == "broken" and other.state == RegressionState.LOCATED and not other.message_id:
                    merge_into(line, other, twin_id)
        elif suspected.state in INVESTIGATED:
            settle(line, suspected, finding)
        else:
            place = {"branch_id": line.branch.id, "testbed": line.testbed}
            settle(line, Regression(**place, investigation_id=suspected.investigation_id), finding)
        line.session.flush()
    if twin_id and suspected.state in INVESTIGATED:
        merge_into(line, suspected, twin_id)


def merge_into(line: StoredLine, regression: Regression, twin_id: int) -> None:
    regression.reason = f"It has the same cause as regression {twin_id}."
    move_regression(line.session, regression, RegressionState.MERGED, regression.reason)


def twins_of(line: StoredLine, suspected: Regression, finding: Finding) -> list[tuple[Regression, Finding]]:
    """Those with the same cause, the narrowest first."""
    settled = Regression.state.in_((*SETTLED, RegressionState.INCONCLUSIVE, RegressionState.RECOVERED))
    # Two cases that cannot be measured at different commits give one step two ranges, in one investigation.
    others = [
        (other, earlier)
        for other, earlier in line.findings(settled, since=finding.base)
        if other is not suspected or (earlier.located and finding.located)
    ]
    twins = [(other, earlier) for other, earlier in others if same_cause(earlier, finding)]
    return sorted(twins, key=lambda twin: twin[1].head - twin[1].base)


def settle(line: StoredLine, regression: Regression, finding: Finding, actor: str = BY_TRACKER) -> None:
    """Writes a finding into a regression, which may be new. One that has recovered stays so."""
    if finding.worse and regression.kind == RegressionKind.IMPROVEMENT:
        regression.announced = False  # It has turned out to be a trade-off.
    regression.kind = RegressionKind.REGRESSION if finding.worse else RegressionKind.IMPROVEMENT
    was = regression.state, regression.base_id, regression.head_id
    regression.base_id, regression.head_id = line.commit_at(finding.base), line.commit_at(finding.head)
    regression.culprit_id = None if finding.culprit is None else line.commit_at(finding.culprit)
    regression.reason = REASONS[finding.reason] if finding.reason else None
    regression.finding = to_json(FINDING, finding)
    if regression.state != RegressionState.RECOVERED:
        state = RegressionState.UNCONFIRMED if finding.reason == "unconfirmed" else RegressionState.LOCATED
        why = regression.reason or "Measurements traced it to one commit."
        move_regression(line.session, regression, state, why, actor)
    if regression.state == was[0] and (regression.base_id, regression.head_id) != was[1:]:
        record_event(line.session, regression, actor, "Further results changed its range of commits.")
