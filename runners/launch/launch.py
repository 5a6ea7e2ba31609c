"""One launch, from the guard to the last case."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from operator import truediv
from pathlib import Path
from tempfile import TemporaryDirectory

from core.config.cases import Case
from core.errors import InputError, PacelineError
from core.labels import labels_in, launch_labels
from core.metrics import ENGINE_CASE
from core.protocol.jobs import Failure
from core.protocol.profiles import Profiled
from core.protocol.results import Answer, RunResult, with_units
from core.text import storable
from runners.builds.prepared import Command, Placement, Prepared
from runners.builds.variables import secret_arguments
from runners.capacity import CapacitySearch
from runners.failures import RunnerLacks, RunnerUnavailable, machine_line, one_line
from runners.groups import Group
from runners.host.guard import guard
from runners.host.host import Host, Resources
from runners.launch.checks import Checker
from runners.launch.clients import Offline, Online
from runners.launch.commands import run_command
from runners.launch.engine import Failed, RunningEngine, free_port, started
from runners.launch.pairing import Footprint, Seat
from runners.launch.workers import Deployment
from runners.load import Observer, parts_of
from runners.load.supervision import MemoryReading
from runners.probes import machine
from runners.probes.sampler import Sampler, TreeUsage, of_one_pass, with_peaks, with_probes
from runners.processes.supervisor import Child, Supervisor

SMOKE_PROMPT = "Say hello."
SEARCHED_BYTES = 2_000_000
STILL_LOADING = re.compile(r"\bHTTP 503\b")


@dataclass
class LaunchFacts:
    """What holds for the launch as a whole."""

    conditions: dict[str, str]
    details: dict[str, str]
    warnings: list[str]
    own: RunResult = field(default_factory=lambda: RunResult(case=ENGINE_CASE))
    """Start-up time and quality."""

    def complete(self, runs: list[RunResult], *, plain: bool, build_s: float | None) -> list[RunResult]:
        """A launch with its own flags reports its start-up and quality under its cases.

        Otherwise the one series of `(engine)` would mix launches that are not alike.
        """
        engine = self.own if plain else RunResult(case=ENGINE_CASE)
        engine.metrics |= with_units({} if build_s is None else {"build_time": build_s})
        for run in runs if not plain else []:
            run.conditions |= self.own.conditions
            run.warnings += self.own.warnings
            if run.valid:
                run.metrics = self.own.metrics | run.metrics
                run.counts = self.own.counts | run.counts
        completed = [*runs, engine] if engine.metrics else runs
        for run in completed:
            run.conditions = self.conditions | run.conditions
            run.details = self.details | run.details
            run.labels |= launch_labels(self.conditions)
            run.warnings = list(dict.fromkeys([*run.warnings, *self.warnings]))
        return completed


@dataclass
class LaunchOutcome:
    runs: list[RunResult] = field(default_factory=list)
    answers: list[Answer] = field(default_factory=list)
    failure: Failure | None = None
    started: bool = False
    profiled: Profiled | None = None


@dataclass
class Launcher:
    prepared: Prepared
    group: Group
    checker: Checker
    host: Host
    share: Resources
    supervisor: Supervisor
    say: Callable[[str], None]
    checkpoint: Callable[[list[str], LaunchOutcome], None] | None = None
    seat: Seat | None = None
    """Where it takes turns with the launches of other arms."""

    def launch(self, build_s: float | None) -> LaunchOutcome:
        self._get_ready()
        outcome, log = self._outcome, self.supervisor.log
        try:
            self._refuse_debug_build(self._findings.details)
            if self.group.mode == "command":
                outcome.started = True
                self._run_cases(None, None)
            elif self.group.mode == "startup":
                self._time_starts()
            else:
                self._run_engine()
            if outcome.runs and not any(run.valid for run in outcome.runs):
                raise Failed("void", f"The run of {outcome.runs[0].case} is void: {outcome.runs[0].reason}")
        except Failed as failed:
            if failed.kind in ("start", "crash") and (lack := machine_line(log.text())):
                raise RunnerLacks(f"This runner lacks something that the engine needs: {lack}") from failed
            outcome.failure = Failure(kind=failed.kind, cause=one_line(log.mask(failed.cause)))
        return self._completed(outcome, self._findings, build_s)

    def _completed(
        self, outcome: LaunchOutcome, findings: LaunchFacts, build_s: float | None
    ) -> LaunchOutcome:
        if outcome.started:
            outcome.runs = findings.complete(outcome.runs, plain=self.group.plain, build_s=build_s)
        for run in outcome.runs:
            clean(run, lambda text: storable(self.supervisor.log.mask(text)))
        return outcome

    def _get_ready(self) -> None:
        prepared, host, gpus, cores = self.prepared, self.host, self.share.gpus, self.share.cores
        self.supervisor.log.hide(*prepared.secrets, *secret_arguments(self.group.flags))
        for case in self.group.cases.values():
            self.supervisor.log.hide(*secret_arguments(case.command), *case.headers.values())
        # The guard has passed the machine for the first arm, and would take that one for an intruder.
        policy = "off" if self.seat and self.seat.neighbour else host.guard_policy
        warnings = guard(self.share, policy, host.settings.guard_wait, self.supervisor.sleep, self.say)
        conditions = machine.hardware(gpus, cores) | machine.software(gpus, cores)
        if isolation := self.supervisor.isolation.name:
            conditions["isolation"] = isolation
        self._findings = LaunchFacts(
            conditions | prepared.conditions(self.group.flags), prepared.details, warnings
        )
        self._outcome = LaunchOutcome()
        self._idle_gpu_bytes = sum(self._gpu_bytes())
        pinned_to = () if cores == host.machine.cores else cores
        self._placement = Placement(free_port(), len(gpus), [gpu.device for gpu in gpus], pinned_to)

    def _run_engine(self) -> None:
        self.say("Starting the engine")
        with self._running() as engine, engine.watched():
            client = (Offline if self.group.mode == "offline" else Online)(engine, self.prepared, self.group)
            self._wait_for_first_answer(engine, client)
            log = self.supervisor.log.since(0, SEARCHED_BYTES)
            self._findings.details |= self.prepared.inspect(
                engine.url if isinstance(client, Online) else None, log
            )
            self._findings.warnings += self.prepared.warnings(log)
            self._findings.own.metrics |= with_units(_kv_capacity(self.prepared.adapter.kv_capacity, log))
            self._refuse_debug_build(self._findings.details)
            engine.ready = self._outcome.started = True
            if client.generates:
                self._check_answers(engine, client)
            if self.seat:
                self.seat.started(engine.child, self._footprint(engine.child))
            self._run_cases(engine, client)

    @contextmanager
    def _running(self) -> Iterator[RunningEngine]:
        if self.prepared.url:
            yield RunningEngine(self.prepared.url, None, self.supervisor)
            return
        start = self.prepared.offline if self.group.mode == "offline" else self.prepared.serve
        with ExitStack() as stack:
            try:
                if self.prepared.engine.workers and self.group.mode != "offline":
                    deployment = Deployment(self.prepared, self._placement, self.supervisor, self._only_on)
                    engine = stack.enter_context(deployment.running(self.group.flags))
                else:
                    command = self._confined(start(self._placement, self.group.flags))
                    engine = stack.enter_context(started(command, self._placement.port, self.supervisor))
            except InputError as error:
                raise Failed("start", str(error)) from error
            yield engine

    def _time_starts(self) -> None:
        """Cold, with compile caches that are empty, and then warm, with what that start left in them."""
        prepared, times = self.prepared, {}
        if prepared.url:
            raise Failed("start", "An engine given by url is not launched, so it can have no startup case.")
        prepared.caches.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=prepared.caches, ignore_cleanup_errors=True) as caches:
            self.supervisor.isolation.hand_over(Path(caches))
            self.prepared = replace(prepared, own_caches=Path(caches))
            for kind in ("cold", "warm"):
                self.say(f"Starting the engine {kind}")
                self._placement = replace(self._placement, port=free_port())
                with self._running() as engine, engine.watched():
                    self._wait_for_first_answer(engine, Online(engine, self.prepared, self.group))
                times[f"{kind}_startup_time"] = self._findings.own.metrics.pop("startup_time").value
        self._outcome.started = True
        self._outcome.runs = [
            RunResult(case=name, labels=labels_in(name) | case.labels(), metrics=with_units(times))
            for name, case in self.group.cases.items()
        ]

    def _wait_for_first_answer(self, engine: RunningEngine, client: Online | Offline) -> None:
        """One request goes alone: it proves that the engine works, and some freeze under load without it."""
        prepared, timeout_s = self.prepared, self.prepared.engine.start_timeout
        if engine.child:
            paths = prepared.ready_paths if isinstance(client, Online) else ("/health",)
            engine.wait_until_ready(self._placement.port, paths, prepared.api_key, timeout_s)
        while True:
            startup_s = engine.age_s
            try:
                client.ask([SMOKE_PROMPT], 4, 1)
                break
            except PacelineError as error:
                if not STILL_LOADING.search(str(error)):
                    reason = engine.explain(error)
                    if not engine.child:
                        raise RunnerUnavailable(self.supervisor.log.mask(reason)) from error
                    raise Failed("start", f"The first request failed: {reason}") from error
            engine.pause(timeout_s, 0.05)
        if engine.child:
            self._findings.own.metrics |= with_units({"startup_time": startup_s})

    def _check_answers(self, engine: RunningEngine, client: Online | Offline) -> None:
        own = self._findings.own
        own.conditions |= self.checker.conditions()
        engine.all_is_well()
        self.say("Checking answers")
        try:
            self._outcome.answers = self.checker.answers(client.ask)
            scored = self.checker.quality(client.ask)
        except PacelineError as error:
            own.warnings.append(f"The engine's answers could not be checked: {engine.explain(error)}")
        else:
            own.metrics |= scored.metrics
            own.counts |= scored.counts
            engine.all_is_well()

    def _run_cases(self, engine: RunningEngine | None, client: Online | Offline | None) -> None:
        log = self.supervisor.log
        for done, (name, case) in enumerate(self.group.cases.items()):
            if done and self.checkpoint:
                so_far = self._completed(deepcopy(self._outcome), deepcopy(self._findings), None)
                self.checkpoint(list(self.group.cases)[:done], so_far)
            if self.seat:
                with self._away():
                    self.seat.wait((done, 0))
            self.say(f"Measuring {name}")
            position = log.position()
            if engine and client and case.capacity:
                runs = [self._search_capacity(name, case, engine, client)]
            elif engine and client and not case.command:
                whole = self._run_workload(name, case, engine, client, done)
                runs = [whole, *parts_of(whole)]
            else:
                runs = self._run_command(name, case, engine)
            if engine:
                engine.gather_logs()
            logged = log.since(position, SEARCHED_BYTES)
            if not engine:
                self._refuse_debug_build(self.prepared.inspect(None, logged))
            for run in runs:
                run.warnings += self.prepared.warnings(logged)
                run.labels = labels_in(name) | run.labels | ({} if case.mix else case.labels())
                run.pairing = self.seat.pairing(done) if self.seat else None
            self._outcome.runs += runs
            if engine and all(run.valid and not run.counts.get("failed") for run in runs):
                engine.all_is_well()

    def _search_capacity(
        self, name: str, case: Case, engine: RunningEngine, client: Online | Offline
    ) -> RunResult:
        search = CapacitySearch(name, case, self.prepared.served.path)
        try:
            search.run(lambda level, load: self._run_workload(level, load, engine, client), self.say)
        except Failed as failed:
            search.end(failed.cause)
            self._outcome.runs.append(search.result())
            raise
        return search.result()

    def _run_workload(
        self, name: str, case: Case, engine: RunningEngine, client: Online | Offline, index: int | None = None
    ) -> RunResult:
        """With the `index` of its case, the load takes turns with that of any other arm."""
        sampler, idle_gpu_bytes = Sampler(self.share.gpus, self.share.cores), self._idle_gpu_bytes
        away = partial(self._away, sampler)
        turns = self.seat.turns(name, index, away) if self.seat and index is not None else None
        start = partial(sampler.start, self._in_sight(engine.child))
        observer = Observer(started=start, ended=sampler.stop, turns=turns, memory=partial(_memory, sampler))
        try:
            run = client.measure(name, case, observer)
        except InputError as error:
            return RunResult(case=name, valid=False, reason=one_line(str(error)))
        except PacelineError as error:
            return RunResult(case=name, valid=False, reason=engine.explain(error))
        if not run.valid:
            engine.explain(PacelineError(run.reason))
        engine.check(dying=bool(run.counts.get("failed")))
        # Extra client processes would pass for other people's work.
        cores = len(self.share.cores) if run.details.get("client_processes", "1") == "1" else None
        run = with_probes(run, sampler.samples, idle_gpu_bytes, cores)
        return of_one_pass(run, len(turns.slices), turns.passes, case.users) if turns else run

    @contextmanager
    def _away(self, sampler: Sampler | None = None) -> Iterator[None]:
        """GPU memory that is taken or freed during the turns of other arms is theirs."""
        before = sum(self._gpu_bytes())
        with sampler.away() if sampler else nullcontext():
            yield
        self._idle_gpu_bytes += sum(self._gpu_bytes()) - before

    def _gpu_bytes(self) -> list[float]:
        return [gpu.read().memory_bytes or 0 for gpu in self.share.gpus]

    def _footprint(self, child: Child | None) -> Footprint:
        usage, used = TreeUsage(child).read() if child else None, self._gpu_bytes()
        sizes = [gpu.memory_bytes or inf for gpu in self.share.gpus]
        kv_cache = self._findings.own.metrics.get("kv_cache_capacity")
        return Footprint(
            host_bytes=usage.rss_bytes if usage else 0,
            gpu_share=max(0, sum(used) - self._idle_gpu_bytes) / (sum(sizes) or inf),
            gpu_share_in_use=max(map(truediv, used, sizes), default=0),
            kv_tokens=kv_cache.value if kv_cache else None,
        )

    def _run_command(self, name: str, case: Case, engine: RunningEngine | None) -> list[RunResult]:
        def command_for(result: Path) -> Command:
            values = {"result": result, **({"url": engine.url} if engine else {})}
            return self._confined(self.prepared.command(case.command, self._placement, case.flags, **values))

        sampler = Sampler(self.share.gpus, self.share.cores)
        try:
            runs = run_command(
                name,
                case,
                command_for,
                self.supervisor,
                lambda child: sampler.start(self._in_sight(engine.child if engine else child)),
            )
        except Failed as failed:
            if engine:
                engine.check(dying=True)
            if failed.kind != "crash" or not engine:
                raise
            # A client that gives up, as k6 does on a crossed threshold, leaves the engine fit to go on.
            return [RunResult(case=name, valid=False, reason=failed.cause)]
        finally:
            sampler.stop()
        if engine:
            engine.check()
        return [with_peaks(run, sampler.samples, self._idle_gpu_bytes) for run in runs]

    def _refuse_debug_build(self, details: dict[str, str]) -> None:
        if refusal := self.prepared.debug_refusal(details):
            raise Failed("build", refusal)

    def _confined(self, command: Command) -> Command:
        return replace(command, env=command.env | self.host.gpu_environment(self.share))

    def _only_on(self, places: Sequence[int]) -> dict[str, str]:
        return self.host.gpu_environment(replace(self.share, gpus=[self.share.gpus[each] for each in places]))

    def _in_sight(self, child: Child | None) -> Child | None:
        """A container's processes belong to its daemon, not to the client that asked for it."""
        return None if self.prepared.engine.image else child


def _memory(sampler: Sampler) -> list[MemoryReading]:
    return [
        MemoryReading(
            sample.time_s,
            sample.engine.rss_bytes if sample.engine else 0,
            sum(gpu.memory_bytes or 0 for gpu in sample.gpus),
        )
        for sample in sampler.samples
    ]


def _kv_capacity(patterns: Sequence[str], log: str) -> dict[str, float]:
    """A cache that takes whatever memory is left shrinks when the engine grows, while the peak stays put."""
    sizes = [size for pattern in patterns for size in re.findall(pattern, log)]
    return {"kv_cache_capacity": int(sizes[-1].replace(",", ""))} if sizes else {}


def clean(run: RunResult, mask: Callable[[str], str]) -> None:
    """An engine's words reach these fields, and may repeat a secret."""
    run.reason = run.reason and mask(run.reason)
    run.warnings = [mask(warning) for warning in run.warnings]
    run.details = {mask(name): mask(value) for name, value in run.details.items()}
    run.labels = {mask(name): mask(value) for name, value in run.labels.items()}
