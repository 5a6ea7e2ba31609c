"""Pairing in time: the arms of a round are launched together, and take turns at slices of the same load.

Most noise is the machine drifting, and arms that alternate quickly share the drift. Each launch runs on a
thread of its own, and only one thread runs at a time. The processes of every other engine are stopped
meanwhile, so that one that polls or collects garbage when idle disturbs nothing.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic

import psutil

from core.config.runners import HostSettings
from core.protocol.jobs import Aim
from core.protocol.results import Pairing, Way
from core.statistics.allocation import Noise, Slice, most_passes, noise_of_slices, passes_needed
from core.statistics.medians import median_ratios
from runners.builds.prepared import Prepared
from runners.groups import Group
from runners.host.host import Resources
from runners.probes.machine import free_memory_bytes
from runners.processes.supervisor import Cancelled, Child

GROWTH = 1.25
"""Room for an engine to grow under load."""
FULL = 0.85
"""An engine that leaves so much of a GPU in use may have sized itself to what was free."""
SMALLER = 0.9

NO_ROOM = "the arms do not fit in {} memory together"
SHRUNK = "an engine may size itself to the memory that is free"
FAILED_BESIDE = "an engine failed while another was running"

Position = tuple[int, int]
"""A case, and a step within it."""


@dataclass(frozen=True)
class Footprint:
    """What a started engine holds. GPU memory is a share of all that its GPUs have."""

    host_bytes: float = 0
    gpu_share: float = 0
    gpu_share_in_use: float = 0
    """By anyone, on the fullest of them."""
    kv_tokens: float | None = None


def why_apart(
    group: Group, arms: Sequence[Prepared], shares: Sequence[Resources], settings: HostSettings
) -> str | None:
    """What rules out launching the arms together, as far as is known before any has started."""
    if settings.pairing == "off":
        return "pairing is off on this runner"
    if group.mode == "command":
        return "the case's command is the engine"
    if group.mode == "startup":
        return "the case times the start itself"
    if any(arm.engine.image for arm in arms):
        return "an idle engine in a container cannot be stopped"
    return "the arms use different GPUs" if any(share != shares[0] for share in shares) else None


def lack_of_room(first: Footprint, arms: int, free_host_bytes: float) -> str | None:
    """Which memory would not hold the other arms, if they are like the first."""
    if (GROWTH * arms - 1) * first.host_bytes > free_host_bytes:
        return "host"
    return "GPU" if first.gpu_share_in_use + (GROWTH * arms - 1) * first.gpu_share > 1 else None


def may_have_shrunk(first: Footprint, later: Footprint) -> bool:
    """Of an engine that started on the same GPUs. One that is smaller by nature cannot be told apart."""
    if not first.gpu_share:
        return False
    if first.kv_tokens and later.kv_tokens and later.kv_tokens < first.kv_tokens:
        return True
    return later.gpu_share_in_use > FULL or later.gpu_share < SMALLER * first.gpu_share


class LaunchAlone(BaseException):
    """Ends a launch that is to be made again, when the others have ended."""


@dataclass
class CaseTurns:
    """One arm's turns at one case."""

    seat: "Seat"
    name: str
    index: int
    away: Callable[[], AbstractContextManager[None]]
    """Keeps what happens during a wait out of this arm's probes."""
    slices: list[Slice] = field(default_factory=list)
    medians: list[Mapping[str, float]] = field(default_factory=list)
    load_s: float = 0.0
    passes: int = 1

    def wait(self, passes: int | None) -> bool:
        with self.away():
            self.seat.wait((self.index, len(self.slices) + 1))
        if not passes:
            return True
        goes_on = self.seat.round.needs_another_pass(self.name, self.index, passes)
        self.passes = passes + goes_on
        return goes_on

    def measured(self, durations: Slice, medians: Mapping[str, float], seconds: float) -> None:
        self.slices.append(durations)
        self.medians.append(medians)
        self.load_s += seconds


class Seat:
    """One launch's place in a round."""

    def __init__(self, round: "Round", arm: int, share: Resources) -> None:
        self.round, self.arm, self.share = round, arm, share
        self.position: Position | None = None
        """Where it waits. None while it starts, and once it has ended."""
        self.footprint = Footprint()
        self.start_s = self.away_s = 0.0
        self.cases: dict[int, CaseTurns] = {}
        self.on_resume: Callable[[], None] = lambda: None
        self.error: BaseException | None = None
        self.go, self.has_started = threading.Semaphore(0), False
        self._child: Child | None = None
        self._members: list[psutil.Process] = []
        self._seated_at = monotonic()

    @property
    def neighbour(self) -> "Seat | None":
        """The first launch that waits on the same GPUs."""
        return next((each for each in self.round.waiting if each.share is self.share), None)

    def started(self, child: Child | None, footprint: Footprint) -> None:
        self._child, self.footprint, self.start_s = child, footprint, monotonic() - self._seated_at
        if (first := self.neighbour) and may_have_shrunk(first.footprint, footprint):
            raise LaunchAlone(SHRUNK)
        self.has_started = True

    def turns(
        self, name: str, index: int, away: Callable[[], AbstractContextManager[None]]
    ) -> CaseTurns | None:
        """None when there is no other arm to take turns with."""
        if not any(each is not self for each in self.round.waiting):
            return None
        return self.cases.setdefault(index, CaseTurns(self, name, index, away))

    def pairing(self, index: int) -> Pairing | None:
        """Of a case that has ended. None if no other arm was there."""
        other = next((each for each in self.round.seats if each is not self and each.has_started), None)
        if other is None:
            return None
        way: Way = "alternating" if other.share is self.share else "two_gpu_sets"
        own, theirs = self.cases.get(index), other.cases.get(index)
        if not (own and own.slices and theirs):
            return Pairing(way=way)
        seen = noise_of_slices(own.slices, theirs.slices, own.passes)
        arms = [each.cases[index].medians for each in self.round.seats if index in each.cases]
        return Pairing(
            way=way,
            slices=len(own.slices),
            passes=own.passes,
            noise=seen[0] if seen else None,
            median_ratios=median_ratios(own.medians, arms),
        )

    def wait(self, position: Position) -> None:
        """Until every other arm has come this far, and it is this one's turn."""
        if self._child and position[1] <= 1:
            self._members = self._child.members()
        self.position, left_at = position, monotonic()
        with self._stopped():
            self.round.handed_back.release()
            self.go.acquire()
        self.position, self.away_s = None, self.away_s + monotonic() - left_at
        if self.round.is_abandoned:
            raise Cancelled
        self.on_resume()

    @contextmanager
    def _stopped(self) -> Iterator[None]:
        self._signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(signal.SIGCONT)

    def _signal(self, number: signal.Signals) -> None:
        """The group holds processes that have come since the last look, and the list those that left it."""
        if self._child and self._child.exit_code() is None:
            with suppress(OSError):
                os.killpg(self._child.popen.pid, number)
        for process in self._members:
            with suppress(psutil.Error):
                process.send_signal(number)


class Round:
    """Runs the launches of one group of cases."""

    def __init__(self, aims: Mapping[str, Aim], cases: int, cancel: threading.Event) -> None:
        self.seats: list[Seat] = []
        self.handed_back = threading.Semaphore(0)
        self.is_abandoned = False
        self.alone: dict[int, str] = {}
        """The arms that are still to be launched, one after the other, and why."""
        self._aims, self._cases, self._cancel = aims, max(1, cases), cancel
        self._threads: list[threading.Thread] = []
        self._decided: dict[tuple[int, int], bool] = {}

    @property
    def waiting(self) -> list[Seat]:
        return [seat for seat in self.seats if seat.position is not None]

    def run(self, shares: Mapping[int, Resources], launch: Callable[[Seat], None]) -> None:
        """`shares` gives each arm its own set of GPUs, or all arms the same. Its order is that of launch."""
        try:
            self._start_all(shares, launch)
            while waiting := self.waiting:
                # Whichever is behind, and of equals the first, so that the arms strictly alternate.
                self._resume(min(waiting, key=lambda seat: seat.position or ()))
        except BaseException as error:
            self.is_abandoned = True
            if isinstance(error, KeyboardInterrupt):
                self._cancel.set()
            raise
        finally:
            for seat in self.seats:  # All before any is waited for, since a second Ctrl-C ends the waiting.
                seat.go.release()
            for thread in self._threads:
                thread.join()

    def _start_all(self, shares: Mapping[int, Resources], launch: Callable[[Seat], None]) -> None:
        for place, (arm, share) in enumerate(shares.items()):
            if first := next(iter(self.waiting), None):
                lacking = lack_of_room(first.footprint, len(shares) - place + 1, free_memory_bytes())
                if len(self.waiting) > 1:
                    lacking = None if self.waiting[1].share is first.share else "GPU"
                if lacking == "host" or (lacking and share is first.share):
                    self.alone |= dict.fromkeys(list(shares)[place:], NO_ROOM.format(lacking))
                    return
                share = share if lacking else first.share
            seat = Seat(self, arm, share)
            self.seats.append(seat)
            self._threads.append(threading.Thread(target=self._play, args=[seat, launch], name=f"arm {arm}"))
            self._threads[-1].start()
            self._resume(seat)

    def _play(self, seat: Seat, launch: Callable[[Seat], None]) -> None:
        try:
            seat.go.acquire()
            launch(seat)
        except LaunchAlone as alone:
            self.alone[seat.arm] = str(alone)
        except BaseException as error:
            seat.error = error
        finally:
            self.handed_back.release()

    def _resume(self, seat: Seat) -> None:
        seat.go.release()
        self.handed_back.acquire()
        if seat.error:
            raise seat.error

    def needs_another_pass(self, name: str, index: int, passes: int) -> bool:
        """Asked when every arm has made so many. The first to ask decides for all."""
        if (index, passes) not in self._decided:
            self._decided[index, passes] = passes < self._passes_needed(name, index, passes)
        return self._decided[index, passes]

    def _passes_needed(self, name: str, index: int, passes: int) -> int:
        aim, arms = self._aims.get(name), [seat.cases[index] for seat in self.seats if index in seat.cases]
        if not aim or len(arms) < 2 or len({len(each.slices) for each in arms}) > 1:
            return 1
        start_s = sum(each.seat.start_s for each in arms) / self._cases
        pass_s = sum(each.load_s for each in arms) / passes
        seen = noise_of_slices(arms[0].slices, arms[1].slices, passes)
        most = most_passes(start_s, pass_s, aim.affordable_s)
        if seen is None and aim.within is None:
            return most  # Until there are enough to tell the noise.
        within, change = seen or (0.0, 0.0)
        noise = Noise(aim.between, max(within, aim.within or 0.0))
        return passes_needed(noise, max(aim.change, change), start_s, pass_s, most)
