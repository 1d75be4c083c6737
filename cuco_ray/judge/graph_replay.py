"""`judge.graph_replay`: whether a run's timed rounds are replayed from CUDA graphs."""

from collections import Counter
from typing import NamedTuple

from cuco_ray.errors import UserError
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import LaunchMode, Verdict
from cuco_ray.workload import Workload

_LAUNCH_MS = 0.003  # from one kernel's end to the next one's start
_NOTICEABLE = 0.03  # of a step


class HostTimes(NamedTuple):
    """host.cu, from rounds that alternate."""

    plain: Verdict
    replayed: Verdict

    @property
    def mode(self) -> LaunchMode:
        """Replay must not flatter the candidates by slowing their baseline."""
        assert self.plain.ms is not None
        assert self.replayed.ms is not None
        is_slower = self.replayed.ms > (1 + _NOTICEABLE) * self.plain.ms
        return LaunchMode.MIXED if is_slower else LaunchMode.REPLAYED


def require_replayable(workload: Workload, settings: JudgeSettings) -> None:
    if settings.graph_replay and not workload.graph:
        raise UserError(
            f"judge.graph_replay=true needs `graph: true` in {workload.name}'s workload.yaml"
        )


def wants_replay(workload: Workload, settings: JudgeSettings, host: Verdict) -> bool:
    """By default, if the gaps between host.cu's launches are a noticeable part of its time."""
    if settings.graph_replay is not None:
        return settings.graph_replay
    launches: Counter[int] = Counter()
    for span in host.spans:
        launches[span.rank] += span.launches * ("stream" in span.lane)
    gaps_ms = _LAUNCH_MS * max(launches.values(), default=0)
    return workload.graph and gaps_ms > _NOTICEABLE * (host.ms or 0)
