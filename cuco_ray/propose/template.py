"""The template proposer: a strategy file with the plan's directive written into it."""

from collections.abc import Mapping

from cuco_ray.errors import UserError
from cuco_ray.records import Candidate, Origin, Plan
from cuco_ray.source import SourceError, evolve_blocks, strategy_space, with_directive
from cuco_ray.space import StrategySpace
from cuco_ray.topology import Topology
from cuco_ray.workload import Workload


class TemplateProposer:
    def __init__(self, strategies: Mapping[str, str]) -> None:
        self._strategies = strategies

    def propose(self, plan: Plan) -> Candidate:
        is_lowered = plan.generation == 0 and plan.strategy == Origin.FAST_PATH
        written_by = Origin.ADVISOR if plan.advised else Origin.TEMPLATE
        return Candidate(
            id=plan.id,
            generation=plan.generation,
            island=plan.island,
            parents=plan.parents,
            origin=Origin.FAST_PATH if is_lowered else written_by,
            name=plan.strategy,
            source=with_directive(self._strategies[plan.strategy], plan.directive),
            directive=plan.directive,
        )


def strategy_spaces(workload: Workload, topology: Topology) -> list[StrategySpace]:
    """What the templates can write, leaving out strategies that cannot run on this topology."""
    spaces = []
    for name, source in workload.strategies.items():
        try:
            evolve_blocks(source)
            spaces.append(strategy_space(name, source, topology, workload.allows_loss))
        except SourceError as error:
            where = f"{workload.name}/strategies/{name}.cu:{error.line}"
            raise UserError(f"{where}: {error.cause}") from error
    return [space for space in spaces if space.seed() is not None]
