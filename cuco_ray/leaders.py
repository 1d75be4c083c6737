"""The fastest candidates by their latest verdicts, at a cost that does not grow with the run."""

from cuco_ray.records import Candidate, Origin, Verdict
from cuco_ray.search import fitness

_KEPT = 64  # a later verdict can unseat a leader, so the runners-up are kept too


class Leaders:
    def __init__(self) -> None:
        self._speedups: dict[int, float] = {}

    @property
    def best(self) -> float | None:
        return max(self._speedups.values(), default=None)

    def add(self, candidate: Candidate, verdict: Verdict) -> bool:
        """Whether it now leads, and beats host.cu."""
        self._speedups.pop(candidate.id, None)
        if (speedup := fitness(verdict)) is None or candidate.origin is Origin.BASELINE:
            return False
        leads = speedup > max(self.best or 1.0, 1.0)
        self._speedups[candidate.id] = speedup
        if len(self._speedups) > _KEPT:
            del self._speedups[min(self._speedups, key=self._speedups.__getitem__)]
        return leads
