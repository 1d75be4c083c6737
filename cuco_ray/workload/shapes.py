"""The sizes in workload.yaml: the timed shape, and the variants of it that are checked."""

import keyword
import re
from collections.abc import Mapping, Sequence

from cuco_ray.errors import UserError
from cuco_ray.topology import Topology
from cuco_ray.util.suggest import suggest
from cuco_ray.util.yaml_file import YamlNode
from cuco_ray.workload.expressions import ExpressionError, evaluate, names_in
from cuco_ray.workload.model import Dims

MAX_DIM = 2**63 - 1  # Rank::dim returns an int64_t
_EQUATION = re.compile(r"\s*(\w+)\s*==\s*(.+)")


def size(value: YamlNode, dims: Dims, least: int = 0) -> int:
    try:
        number = evaluate(value.text(), dims)
    except ExpressionError as error:
        raise value.error(str(error)) from error
    if number < least:
        raise value.error(f"must be at least {least}, but is {number}{_at(dims)}")
    return number


def _at(dims: Dims) -> str:
    return " at " + ", ".join(f"{name}={value}" for name, value in dims.items()) if dims else ""


def _holds(name: str, formula: str, dims: Dims) -> bool:
    try:
        return evaluate(formula, dims) == dims[name]
    except ExpressionError:
        return False


class Shapes:
    """Resolves shapes, and holds each to the manifest's `require` and to its buffers."""

    def __init__(
        self, manifest: Mapping[str, YamlNode], topology: Topology, overrides: Mapping[str, int]
    ) -> None:
        self._given = {
            "world": topology.world,
            "nodes": topology.nodes,
            "ranks_per_node": topology.ranks_per_node,
        }
        self._declared = manifest["dims"].mapping()
        self._overrides = overrides
        self._requirements = manifest["require"].items() if "require" in manifest else []
        self._extents = [
            extent
            for buffer in manifest["buffers"].mapping().values()
            for extent in buffer.mapping()["shape"].items()
        ]
        for name, value in self._declared.items():
            if name in self._given:
                raise value.error("comes from the topology, so it cannot be declared")
            if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
                raise value.error("not a name that an expression can use")
        for name, number in overrides.items():
            if name not in self._declared:
                hint = suggest(name, self._declared)
                raise UserError(f"dims.{name}: the workload has no such dimension; {hint}")
            if not 0 <= number <= MAX_DIM:
                raise UserError(f"dims.{name}: must be 0 to 2**63 - 1, not {number}")

    def timed(self, entry: YamlNode | None = None) -> Dims:
        return self._resolve(entry.mapping(self._declared) if entry else {}, least_extent=1)

    def variant(self, entry: YamlNode) -> Dims:
        """What the entry leaves out is as in `dims`. Its buffers may be empty."""
        return self._resolve(entry.mapping(self._declared), least_extent=0)

    def formulas(self, listed: Sequence[Dims]) -> tuple[tuple[str, str], ...]:
        """From a dim's own expression, or from a requirement such as `slots == 2 * tokens`."""
        rules = (_EQUATION.fullmatch(rule.text()) for rule in self._requirements)
        required = {rule[1]: rule[2] for rule in rules if rule}
        found, earlier = [], set[str]()
        for name, declared in self._declared.items():
            own = "0" if name in self._overrides else declared.text()
            for formula in (own, required.get(name, "0")):
                used = names_in(formula) - self._given.keys()
                if used and used <= earlier and all(_holds(name, formula, d) for d in listed):
                    found.append((name, formula))
                    break
            earlier.add(name)
        return tuple(found)

    def _resolve(self, own: Mapping[str, YamlNode], least_extent: int) -> Dims:
        dims = dict(self._given)
        for name, declared in self._declared.items():
            if name in self._overrides and name not in own:
                dims[name] = self._overrides[name]
                continue
            value = own.get(name, declared)
            dims[name] = size(value, dims)
            if dims[name] > MAX_DIM:
                raise value.error("does not fit in 64 bits")
        for requirement in self._requirements:
            if not size(requirement, dims):
                raise requirement.error(f"'{requirement.text()}' does not hold{_at(dims)}")
        for extent in self._extents:
            size(extent, dims, least_extent)
        return dims
