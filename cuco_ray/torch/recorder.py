"""Records what one rank's step does, below autograd and DTensor."""

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.modules import module as modules
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    is_traceable_wrapper_subclass,
)
from torch.utils._pytree import tree_leaves, tree_map

from cuco_ray.torch.data_reads import DataReads, frames
from cuco_ray.torch.gloo import run_as_nccl_would, wait_for_workers
from cuco_ray.torch.runtime import aten, collectives
from cuco_ray.torch.runtime.calls import (
    COMMUNICATING,
    TorchCall,
    by_name,
    is_view,
    name_of,
    refs_in,
)
from cuco_ray.torch.runtime.dataflow import Graph, GraphMemory
from cuco_ray.torch.runtime.layout import TensorRef, Unsupported, View
from cuco_ray.torch.triton_kernels import interpreted

_NOT_THE_USERS = (
    f"{Path(torch.__file__).parent}{os.sep}",
    f"{Path(__file__).parent}{os.sep}",
    "<frozen",
)
_DTENSOR = str(Path(dist.__file__).parent)  # it reads its device mesh, which is no data
_REDUCTIONS = ("sum", "avg", "product", "min", "max")  # in the order of c10d's ReduceOp
_LEAVING_TORCH = ("tolist", "numpy", "__array__")
_UNPAIRED = "its rank does not send to rank + d and receive as much from rank - d in one batch"


@dataclass
class RecordedCall:
    name: str
    where: str
    reason: str = ""  # why no region can take it
    communicates: bool = False
    group: tuple[int, ...] = ()  # the ranks that it communicates with
    # Calls of different phases never share a region, since they never share a compiled graph.
    is_backward: bool = False
    model: int = 0
    autograd_node: int = 0

    @property
    def is_point_to_point(self) -> bool:
        return "send" in self.name or "recv" in self.name


@dataclass
class RankRecording:
    graph: Graph
    calls: list[RecordedCall] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)  # of the nodes that are arguments
    parameters: set[int] = field(default_factory=set)
    data_reads: list[str] = field(default_factory=list)


def record(step: Callable[..., Any], args: Sequence[Any]) -> tuple[RankRecording, dict[int, Any]]:
    """Also returns each node's value, as a flat tensor."""
    recorder = _Recorder()
    recorder.name_arguments(step, args)
    with recorder.following_models(), interpreted(recorder.launch), _HostReads(recorder), recorder:
        result = step(*args)
    recorder.finish()
    del result  # until here, so that what the step returns counts as live
    return recorder.recording, recorder.values


class _HostReads(TorchFunctionMode):  # type: ignore[misc]
    """These calls hand a tensor's values to Python without reaching the dispatcher."""

    def __init__(self, recorder: "_Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in _LEAVING_TORCH and not sys._getframe(1).f_code.co_filename.startswith(_DTENSOR):
            self._recorder.leave_torch(name, args[0])
        return func(*args, **(kwargs or {}))


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.values: dict[int, Any] = {}
        self._memory = GraphMemory(self._keep)
        self.recording = RankRecording(self._memory.graph)
        self._storages: dict[int, Any] = {}  # a weak reference keeps its address from being reused
        self._in_flight: dict[int, Sequence[TensorRef]] = {}
        self._unpaired: list[tuple[int, TorchCall, int, View | None]] = []
        self._reads = DataReads()
        self._is_transfer = False
        self._models: list[tuple[range, range]] = []  # their calls and their autograd nodes
        self._lines: dict[int, str] = {}  # by autograd node

    def name_arguments(self, step: Callable[..., Any], args: Sequence[Any]) -> None:
        try:
            named = dict(inspect.signature(step).bind(*args).arguments)
        except (TypeError, ValueError):
            named = {"x": args}
        for name, value in named.items():
            for leaf in tree_leaves(value):
                if isinstance(leaf, torch.nn.Module):
                    for path, parameter in leaf.named_parameters():
                        self._name("_".join(path.split(".")[-2:]), parameter)
                elif isinstance(leaf, torch.Tensor):
                    self._name(name, leaf)

    @contextmanager
    def following_models(self) -> Iterator[None]:
        """A model is an outermost module that communicates: what a user compiles."""
        starts: list[tuple[int, int]] = []
        calls = self.recording.calls

        def enter(*_: Any) -> None:
            starts.append((len(calls), torch.autograd._get_sequence_nr()))

        def leave(*_: Any) -> None:
            call, node = starts.pop()
            if not starts and any(site.communicates for site in calls[call:]):
                nodes = range(node, torch.autograd._get_sequence_nr())
                self._models.append((range(call, len(calls)), nodes))

        with (
            modules.register_module_forward_pre_hook(enter),
            modules.register_module_forward_hook(leave, always_call=True),
        ):
            yield

    def leave_torch(self, name: str, tensor: Any) -> None:
        self._read_data(name, is_number=tensor.dtype != torch.bool)
        if not is_traceable_wrapper_subclass(tensor):
            self._begin(name).reason = "it hands a tensor to Python"
            aten.add_opaque(self._memory, TorchCall("", name, {"self": self._ref(tensor)}, []))

    def launch(self, name: str, args: Sequence[Any], start: Callable[[], Any]) -> None:
        """Of a kernel that the dispatcher does not see. It may read and write all its tensors."""
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            refs = [self._ref(arg) for arg in args if _is_plain(arg) and arg.numel()]
            self._land(refs)
            self._begin(name).reason = "it is a Triton kernel"
            for ref in refs:
                self._memory.read(ref)
            start()
            aten.add_opaque(self._memory, TorchCall("", name, {"args": refs}, [], refs))

    def finish(self) -> None:
        self._refuse_unpaired()
        self._land(None)
        wait_for_workers()  # or what they still hold would count as the step's result
        for address, storage in self._storages.items():
            if not storage.expired():
                self._memory.keep_alive(address)
        self._memory.graph.link()
        for at, site in enumerate(self.recording.calls):
            for model, (calls, nodes) in enumerate(self._models, 1):
                if site.autograd_node in nodes if site.is_backward else at in calls:
                    site.model = model

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(map(is_traceable_wrapper_subclass, tensors)):
            self._lines[torch.autograd._get_sequence_nr() - 1] = self._where()
            return NotImplemented  # DTensor goes first, and comes back with local tensors
        # DTensor works out shapes by running ops on fake tensors.
        is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        if is_fake or not all(map(_is_plain, tensors)):
            return func(*args, **kwargs)
        name = name_of(func)
        given = {k: tree_map(self._plain, v) for k, v in by_name(func, args, kwargs).items()}
        refs = [ref for ref in refs_in(list(given.values())) if ref.numel]
        if is_view(func):
            self._lines.setdefault(torch.autograd._get_sequence_nr() - 1, self._where())
            for ref in refs:
                if not self._memory.writers(ref):
                    self._memory.look(ref)
            return func(*args, **kwargs)

        self._land(refs)
        site = self._begin(name)
        communicates = func.namespace in COMMUNICATING
        written = _written(func, given)
        if communicates and "reduce_op" in given:
            group = _group(given)
            for ref in refs:
                self._memory.find_own_share(ref, group.rank(), group.size())
        for ref in refs:  # their values are kept before the call can change them
            if any(ref.storage == other.storage for other in written):
                self._memory.read(ref)
        result = run_as_nccl_would(func, args, kwargs)
        outs = [leaf for leaf in tree_leaves(result) if _is_plain(leaf)]
        written = [self._ref(ref.handle) for ref in written]  # an `out` may have been resized
        call = TorchCall(func.namespace, name, given, [*map(self._ref, outs)], written)
        try:
            if communicates:
                self._communicate(call, site)
            elif site.reason:
                raise Unsupported(site.reason)
            else:
                aten.add_computation(self._memory, call, self._reads.latest)
        except Unsupported as refusal:
            site.reason = str(refusal)
            aten.add_opaque(self._memory, call)
        self._is_transfer = False
        if isinstance(result, int | float | complex) and refs:
            self._read_data(name, is_number=not isinstance(result, bool))
        elif torch.Tag.dynamic_output_shape in func.tags and (
            name != "index" or any(ref.dtype == "bool" for ref in refs[1:])
        ):
            self._read_data(name, is_number=True)
        return result

    def _begin(self, name: str) -> RecordedCall:
        site = RecordedCall(name, self._where())
        if (node := torch._C._current_autograd_node()) is not None:
            site.is_backward, site.autograd_node = True, node._sequence_nr()
            if "AccumulateGrad" in node.name():
                site.reason = "it stores a parameter's gradient"
        else:
            self._lines.setdefault(torch.autograd._get_sequence_nr() - 1, site.where)
        self._memory.call = len(self.recording.calls)
        self.recording.calls.append(site)
        return site

    def _where(self) -> str:
        if (node := torch._C._current_autograd_node()) is None:
            return _caller()
        later = [at for at in self._lines if at >= node._sequence_nr()]
        return f"{self._lines[min(later)] if later else _caller()}, backward"

    def _communicate(self, call: TorchCall, site: RecordedCall) -> None:
        site.name, self._is_transfer = collectives.collective_of(call.name), True
        site.communicates = "barrier" not in site.name
        if site.name not in ("send", "recv"):
            self._refuse_unpaired()
        if not site.communicates:
            raise Unsupported("it moves no data")
        group = _group(call.args)
        site.group, site.communicates = tuple(dist.get_process_group_ranks(group)), group.size() > 1
        if not site.communicates:
            raise Unsupported("its group has one rank")
        if site.name in ("send", "recv"):
            self._pair(call, group.rank(), group.size())
            return
        if collectives.is_uneven_gather(call):
            collectives.add_uneven_gather(self._memory, call, group.rank(), self._reads.latest)
            return
        if not isinstance(op := call.args.get("reduce_op", ""), str):
            code = op.op()
            named = _REDUCTIONS[code] if code < len(_REDUCTIONS) else "other"
            call = replace(call, args={**call.args, "reduce_op": named})
        collectives.add_collective(self._memory, call, group.size(), self._reads.behind_splits())

    def _pair(self, call: TorchCall, rank: int, world: int) -> None:
        """A send and a receive over the same distance make one shift around the ring."""
        (ref,), sites = call.args["tensors"], self.recording.calls
        collectives.require_plain([ref])
        sent = self._memory.read(ref).flat() if call.name == "send" else None
        distance = (call.args["dst"] - rank if sent else rank - call.args["src"]) % world
        for at, (first, other, other_distance, other_sent) in enumerate(self._unpaired):
            (held,) = other.args["tensors"]
            is_alike = (held.numel, held.dtype, other_distance) == (ref.numel, ref.dtype, distance)
            channels = {
                (other.args["tag"], sites[first].group),
                (call.args["tag"], sites[-1].group),
            }
            if other.name != call.name and is_alike and len(channels) == 1:
                del self._unpaired[at]
                sites[first].communicates, sites[-1].name = False, "send and recv"
                into = held if sent else ref
                op = f"shift {distance}"
                collectives.add_transfer(self._memory, op, world, sent or other_sent, [into])
                return
        self._unpaired.append((self._memory.call, call, distance, sent))

    def _refuse_unpaired(self, touched: Sequence[TensorRef] | None = None) -> None:
        """All of them, or the receives whose memory is about to be used."""
        current = self._memory.call
        for entry in list(self._unpaired):
            at, call, _, _ = entry
            if touched is None or _overlap(call.written, touched):
                self._unpaired.remove(entry)
                self.recording.calls[at].reason, self._memory.call = _UNPAIRED, at
                aten.add_opaque(self._memory, call)
        self._memory.call = current

    def _read_data(self, name: str, is_number: bool) -> None:
        """A truth value can only choose a branch, and a region holds none."""
        spelt = "item" if name == "_local_scalar_dense" else name
        self.recording.data_reads.append(f"{spelt} ({self._where()})")
        if is_number:
            self._reads.note(self.recording.data_reads[-1])

    def _keep(self, node: int, holders: Sequence[TensorRef]) -> None:
        if self._is_transfer and self._memory.graph.nodes[node].op:
            self._in_flight[node] = holders  # their data may not have arrived
        else:
            self.values[node] = _flat(holders)

    def _land(self, touched: Sequence[TensorRef] | None) -> None:
        self._refuse_unpaired(touched)
        for node, holders in list(self._in_flight.items()):
            if touched is None or _overlap(holders, touched):
                self.values[node] = _flat(self._in_flight.pop(node))

    def _name(self, name: str, tensor: Any) -> None:
        local = getattr(tensor, "_local_tensor", tensor)
        if _is_plain(local) and local.numel():
            node = self._memory.look(self._ref(local)).source
            self.recording.names.setdefault(node, name)
            if isinstance(tensor, torch.nn.Parameter):
                self.recording.parameters.add(node)

    def _plain(self, value: Any) -> Any:
        return self._ref(value) if isinstance(value, torch.Tensor) else value

    def _ref(self, tensor: Any) -> TensorRef:
        storage = StorageWeakRef(tensor.untyped_storage())
        self._storages.setdefault(storage.cdata, storage)
        dtype = str(tensor.dtype).removeprefix("torch.")
        place = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return TensorRef(storage.cdata, *place, dtype, tensor.element_size(), tensor)


def _is_plain(value: Any) -> bool:
    is_tensor = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_tensor and value.layout == torch.strided and value.device.type == "cpu"


def _flat(holders: Sequence[TensorRef]) -> Any:
    return torch.cat([ref.handle.detach().permute(ref.order).reshape(-1) for ref in holders])


def _overlap(some: Sequence[TensorRef], others: Sequence[TensorRef]) -> bool:
    return any(
        a.storage == b.storage and a.span.start < b.span.stop and b.span.start < a.span.stop
        for a in some
        for b in others
    )


def _written(func: Any, given: dict[str, Any]) -> list[TensorRef]:
    if func.namespace == "c10d":  # its schemas do not say
        return [] if name_of(func) == "send" else list(refs_in(next(iter(given.values()))))
    changed = (a.name for a in func._schema.arguments if a.alias_info and a.alias_info.is_write)
    return list(refs_in([given[name] for name in changed]))


def _group(args: Mapping[str, Any]) -> Any:
    if "process_group" in args:
        return dist.ProcessGroup.unbox(args["process_group"])
    group = args["group_name"]
    return dist.distributed_c10d._resolve_process_group(group) if isinstance(group, str) else group


def is_users(file: str) -> bool:
    is_wrapper = Path(file).name in ("typing_extensions.py", "warnings.py", "contextlib.py")
    is_wrapper |= f"{os.sep}triton{os.sep}runtime{os.sep}" in file
    return not is_wrapper and not file.startswith(_NOT_THE_USERS)


def _caller() -> str:
    frame = next((each for each in frames() if is_users(each.f_code.co_filename)), None)
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_lineno}" if frame else "?"
