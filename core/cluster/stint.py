"""When a runner gives its node back to Slurm. Times are seconds since the runner started."""

from dataclasses import dataclass

OUT_OF_TOUCH_S = 300
MARGIN = 1.25


@dataclass
class Stint:
    time_limit_s: float
    linger_s: float
    longest_job_s: float = 0
    idle_since_s: float = 0
    answered_at_s: float = 0
    has_lingered: bool = False

    def note_job(self, started_s: float, now_s: float) -> None:
        self.longest_job_s = max(self.longest_job_s, now_s - started_s)
        self.idle_since_s = self.answered_at_s = now_s

    def note_no_job(self, now_s: float) -> None:
        self.answered_at_s, self.has_lingered = now_s, self.patience_s(now_s) == 0

    def patience_s(self, now_s: float) -> float:
        """How much longer to wait for a job."""
        return max(0, self.idle_since_s + self.linger_s - now_s)

    def is_over(self, now_s: float) -> bool:
        """It takes no job that the time limit would likely cut short."""
        return self.has_lingered or self.time_limit_s - now_s < MARGIN * self.longest_job_s

    def is_out_of_touch(self, now_s: float) -> bool:
        return now_s - self.answered_at_s > OUT_OF_TOUCH_S
