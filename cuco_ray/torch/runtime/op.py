"""An exported step as the functional custom op `torch.ops.cuco.NAME`."""

import keyword
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .evaluate import evaluate
from .native import PreparedStep, Session
from .program import RegionProgram

FORMAT = 2  # of `spec`, and of what `apply` reads from the ops of other packages

_resolve = dist.distributed_c10d._resolve_process_group
_MOST_LAUNCHES = 4096


class ExportedOp:
    """Call it with the step's input buffers, in order or by name, and a ProcessGroup."""

    format = FORMAT

    def __init__(self, spec: Mapping[str, Any], folder: Path) -> None:
        self.name: str = spec["name"]
        self.inputs: list[str] = spec["inputs"]
        self.outputs: list[str] = spec["outputs"]
        self.given: list[str] = spec["given"]  # the sizes that follow the tensors
        self.tuned: dict[str, int] = spec["tuned"]
        self.region: dict[str, Any] = spec["region"]
        self.swapped = 0  # how often `apply` has put it into a graph
        self._spec, self._folder = spec, folder
        self._program = RegionProgram.from_json(self.region["program"]) if self.region else None
        self._parameters = [
            f"{name}_" if keyword.iskeyword(name) or name.startswith("group") else name
            for name in (*self.inputs, *spec["given"])
        ]
        self._sessions: dict[tuple[Any, Any], Session] = {}
        self._launches: dict[tuple[Any, ...], PreparedStep] = {}
        self._register()

    def __call__(self, *args: Any, group: Any = None, **named: Any) -> Any:
        name = (dist.group.WORLD if group is None else group).group_name
        if not named and not (torch.is_grad_enabled() and _any_requires_grad(args)):
            return self.without_autograd(*args, name)
        return self.with_autograd(*args, **named, group_name=name)

    def __repr__(self) -> str:
        return str(self.with_autograd._schema)

    def kernel(self, *args: Any) -> Any:
        """`without_autograd` less the dispatcher, for plain tensors with gradients off."""
        return self._on_gpu(*args) if args[0].is_cuda else self._on_cpu(*args)

    def check(self) -> None:
        """Raises if a wait for a peer has passed its deadline. It does not synchronise."""
        for session in self._sessions.values():
            session.check()

    def close(self) -> None:
        """Collective. Frees the op's memory, which the next call would allocate again."""
        self._launches.clear()
        while self._sessions:
            self._sessions.pop(next(iter(self._sessions))).close()

    def _register(self) -> None:
        types = ["Tensor"] * len(self.inputs) + ["SymInt"] * len(self._spec["given"])
        declared = [f"{kind} {name}" for kind, name in zip(types, self._parameters, strict=True)]
        results = f"({', '.join(['Tensor'] * len(self.outputs))})"
        schema = f"({', '.join([*declared, 'str group_name'])}) -> {results}"
        self._library = library = torch.library.Library("cuco", "FRAGMENT")
        # The second spares a swapped graph the Python call that autograd costs.
        for name in (self.name, f"{self.name}.no_grad"):
            library.define(name + schema)
            library.impl(name, self._on_gpu, "CUDA")
            if self._program:
                library.impl(name, self._on_cpu, "CPU")
            torch.library.register_fake(f"cuco::{name}", self._fake, lib=library)
        torch.library.register_autograd(
            f"cuco::{self.name}", self._backward, setup_context=self._save, lib=library
        )
        overloads = getattr(torch.ops.cuco, self.name)
        self.with_autograd, self.without_autograd = overloads.default, overloads.no_grad

    def _shapes(self, args: Sequence[Any]) -> tuple[dict[str, Any], dict[str, list[Any]]]:
        """The dims that the tensors imply, and each buffer's shape at them."""
        spec, world = self._spec, _resolve(args[-1]).size()
        tensors = dict(zip(self.inputs, args, strict=False))
        for name, tensor in tensors.items():
            if tensor.dim() != len(spec["buffers"][name]["shape"]):
                raise ValueError(self._describe(name, tensor))
        per_node = min(world, self.tuned["ranks_per_node"])
        dims = {"world": world, "ranks_per_node": per_node, "nodes": world // per_node}
        dims |= dict(zip(spec["given"], args[len(tensors) : -1], strict=True))
        names = {"d": dims, "t": tensors, "cdiv": lambda a, b: (a + b - 1) // b}
        for name, solution in spec["solved"].items():
            dims[name] = eval(solution, names)
        shapes = {
            name: [eval(extent, names) for extent in buffer["shape"]]
            for name, buffer in spec["buffers"].items()
        }
        for name, tensor in tensors.items():
            is_typed = tensor.dtype == self._dtype(name) and tensor.device == args[0].device
            if not is_typed or list(tensor.shape) != shapes[name]:
                raise ValueError(
                    f"{self._describe(name, tensor)}; the others make it {shapes[name]}"
                )
        return dims, shapes

    def _describe(self, name: str, tensor: Any) -> str:
        declared = self._spec["buffers"][name]["declared"]
        given = f"{tensor.dtype}{list(tensor.shape)} on {tensor.device}"
        return f"{self.name}: {name} must be {declared}, and is {given}"

    def _dtype(self, name: str) -> Any:
        return getattr(torch, self._spec["buffers"][name]["dtype"])

    def _fake(self, *args: Any) -> Any:
        _, shapes = self._shapes(args)
        return _returned([args[0].new_empty(shapes[n], dtype=self._dtype(n)) for n in self.outputs])

    def _on_gpu(self, *args: Any) -> Any:
        count = len(self.inputs)
        tensors, group = args[:count], _resolve(args[-1])
        key = (group, *args[count:-1], *[(t.shape, t.dtype, t.get_device()) for t in tensors])
        launch = self._launches.get(key)
        if launch is None or launch.handle.is_retired:
            dims, shapes = self._shapes(args)
            place = (group, tensors[0].device)
            if place not in self._sessions:
                self._sessions[place] = Session(self._spec, self._folder, *place, self.close)
            if len(self._launches) >= _MOST_LAUNCHES:
                self._launches.clear()
            launch = self._launches[key] = self._sessions[place].prepare(dims, shapes)
        return _returned(launch(tensors))

    def _on_cpu(self, *args: Any) -> Any:
        results = self._in_pytorch(args)
        return _returned([each.clone(memory_format=torch.contiguous_format) for each in results])

    def _in_pytorch(self, args: Sequence[Any]) -> list[Any]:
        assert self._program is not None
        dims, _ = self._shapes(args)
        sizes = {dim: dims[name] for dim, name in enumerate(self.region["names"]) if name in dims}
        given = dict(zip(self.inputs, args, strict=False))
        ordered = [given[name] for name in self.region["inputs"]]
        results = evaluate(self._program, ordered, _resolve(args[-1]), sizes)
        return [results[self.region["outputs"].index(name)] for name in self.outputs]

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*inputs[: len(self.inputs)])
        ctx.others = inputs[len(self.inputs) :]

    def _backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        """Runs the region again in PyTorch. `apply` has no need of this."""
        if self._program is None:
            raise RuntimeError(f"{self.name} was not imported from PyTorch, so it has no gradient")
        needs = ctx.needs_input_grad
        with torch.enable_grad():
            saved = zip(ctx.saved_tensors, needs, strict=False)
            tensors = [tensor.detach().requires_grad_(is_needed) for tensor, is_needed in saved]
            results = self._in_pytorch([*tensors, *ctx.others])
        pairs = [pair for pair in zip(results, gradients, strict=True) if pair[0].requires_grad]
        wanted = [tensor for tensor in tensors if tensor.requires_grad]
        outputs, seeds = zip(*pairs, strict=True)
        found = iter(torch.autograd.grad(outputs, wanted, seeds, allow_unused=True))
        return tuple(next(found) if is_needed else None for is_needed in needs)


def _any_requires_grad(args: Sequence[Any]) -> bool:
    return any(getattr(each, "requires_grad", False) for each in args)


def _returned(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)
