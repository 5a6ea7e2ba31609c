"""How soon a culprit is mailed, with 64 commits a day, five models, a suite of 60 minutes and one 8-GPU node.

    python -m benchmarks.whole_node [ROW ...] [--days N] [--seed N]

Each model takes 3 minutes to build and start, and 9 for its four cases. Each history has 25 days and a seed
of its own, counted up from --seed. Only the row `paired` takes a gain from pairing in time.
"""

from dataclasses import dataclass, field

import numpy as np

from benchmarks.closed_loop.node import Node, NodeTracker
from benchmarks.closed_loop.trials import score
from benchmarks.closed_loop.world import Scenario, World, random_plan
from benchmarks.rows import parse_options
from benchmarks.schedules import HOUR_S
from benchmarks.schedules import Row as Arrivals
from core.config.projects import DAY_S, ProjectSettings

HISTORY_DAYS, MARGIN_DAYS = 25, 2
PROMPT_H = 8


@dataclass(frozen=True)
class Row:
    runners: int = 8
    noise: float = 0.02
    hours_a_day: int = 24
    paired_noise: float | None = None
    node: Node = field(default_factory=Node)

    def run(self, days: int, seed: int) -> tuple[list[tuple[float, bool]], int, float]:
        """Each regression's hours to its email and whether it is of one case; false emails; runners' use."""
        arrivals_s = Arrivals(commits_a_day=64, hours_a_day=self.hours_a_day).arrivals_s(
            days + 2 * MARGIN_DAYS, seed
        )
        scenario = Scenario(
            runners=self.runners,
            noise=self.noise,
            runner_gap=0.03 / max(1, self.runners - 1),
            paired_noise=self.paired_noise,
        )
        plan, broken = random_plan(scenario, len(arrivals_s), seed)
        scored = range(
            *np.searchsorted(arrivals_s, [MARGIN_DAYS * DAY_S, (MARGIN_DAYS + days) * DAY_S]).tolist()
        )
        world = World(scenario, {commit: plan[commit] for commit in plan if commit in scored}, broken, seed)
        tracker = NodeTracker(
            world, arrivals_s.tolist(), HOUR_S, ProjectSettings.model_validate({}), self.node
        )
        tracker.run((days + 2 * MARGIN_DAYS) * DAY_S)
        mails = zip(tracker.emails, tracker.mailed_at_s, strict=True)
        sent = {(email.base, email.head): at_s for email, at_s in reversed(list(mails))}
        delays = [
            (
                (sent.get(world.tightest_range(commit), np.inf) - arrivals_s[commit]) / HOUR_S,
                np.count_nonzero(sizes) == 1,
            )
            for commit, sizes in world.plan.items()
        ]
        false_emails = score(world, tracker.emails, len(scored), len(scored)).false_emails
        return delays, false_emails, sum(tracker.spent_s.values()) / tracker.now_s


ROWS = {
    "eight-runners": Row(),
    "paired": Row(paired_noise=0.3),
    "not-spread": Row(node=Node(spreads=False)),
    "one-runner": Row(runners=1),
    "four-runners": Row(runners=4),
    "office-hours": Row(hours_a_day=10),
    "noise-1": Row(noise=0.01),
    "noise-3": Row(noise=0.03),
}


def main() -> None:
    options = parse_options(__doc__, ROWS, "days", default=300, least=20)
    heads = ["Row", "Named exactly", f"Within {PROMPT_H} h: all / several cases / one case"]
    heads += ["Hours: median / p95", "False emails", "Runners busy"]
    print("|", " | ".join(heads), "|\n" + "|---" * len(heads) + "|")
    for name in options.rows or ROWS:
        starts = enumerate(range(0, options.days, HISTORY_DAYS), options.seed)
        histories = [ROWS[name].run(min(HISTORY_DAYS, options.days - start), seed) for seed, start in starts]
        hours, alone = (
            np.array(each) for each in zip(*(d for own in histories for d in own[0]), strict=True)
        )
        cells = [
            f"{np.isfinite(hours).sum()} of {len(hours)}",
            " / ".join(f"{np.mean(part <= PROMPT_H):.1%}" for part in (hours, hours[~alone], hours[alone])),
            " / ".join(f"{each:.1f}" for each in np.percentile(hours, [50, 95], method="higher")),
            str(sum(own[1] for own in histories)),
            f"{np.mean([own[2] for own in histories]):.0%}",
        ]
        print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
