"""An export's C API on a process group's own communicator, through ctypes."""

import atexit
import ctypes
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from .nccl import require_own

_ALIGNMENT = 16
_in_use: set[Path] = set()


class Session:
    """One op on one process group and device. Its memory grows with the sizes that it is given."""

    def __init__(
        self,
        spec: Mapping[str, Any],
        folder: Path,
        group: Any,
        device: Any,
        close: Callable[[], None],
    ) -> None:
        require_own(folder)
        self._spec, self._folder, self._group, self._device = spec, folder, group, device
        self._handles: list[_Handle] = []  # the last is in use; CUDA graphs need the others
        atexit.register(_close_at_exit, close)

    def prepare(
        self, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
    ) -> "PreparedStep":
        """Collective if the sizes are the largest so far."""
        sizes = [dims[name] for name in self._spec["dims"]]
        held = self._handles[-1].sizes if self._handles else None
        if held is None or any(size > most for size, most in zip(sizes, held, strict=True)):
            if torch.cuda.is_current_stream_capturing():
                raise RuntimeError(
                    f"{self._spec['name']} cannot allocate while a CUDA graph is captured; "
                    "call it once at these sizes before"
                )
            if self._handles:
                self._handles[-1].is_retired = True
                if not self._handles[-1].was_captured:
                    self._handles.pop().destroy()
            largest = list(map(max, sizes, held or self._first_sizes(dims)))
            with torch.cuda.device(self._device):
                self._handles.append(_Handle(self._spec, self._folder, self._comm(), largest))
        handle = self._handles[-1]
        if self._spec["counts_nodes"] and handle.ranks_per_node != dims["ranks_per_node"]:
            raise RuntimeError(f"{self._spec['name']} needs {dims['ranks_per_node']} ranks a node")
        return PreparedStep(self._spec, handle, sizes, shapes, self._device)

    def check(self) -> None:
        for handle in self._handles:
            handle.call("check", handle.pointer)

    def close(self) -> None:
        """Once the group is destroyed, NCCL has freed the windows with its communicator."""
        while self._handles:
            handle = self._handles.pop()
            handle.is_retired = True
            if self._group in dist.distributed_c10d._world.pg_map:
                with torch.cuda.device(self._device):
                    handle.destroy()

    def _first_sizes(self, dims: Mapping[str, int]) -> list[int]:
        """The tuned ones, so that changing token counts seldom make it allocate again."""
        sizes = self._spec["tuned"] if dims["world"] == self._spec["tuned"]["world"] else dims
        return [sizes[name] for name in self._spec["dims"]]

    def _comm(self) -> int:
        # PyTorch makes its communicator at the first collective, and none may still be running.
        dist.all_reduce(torch.zeros(1, device=self._device), group=self._group)
        torch.cuda.synchronize()
        backend = self._group._get_backend(self._device)
        if not hasattr(backend, "_comm_ptr"):
            raise RuntimeError(f"{self._spec['name']} needs a process group of the nccl back end")
        return int(backend._comm_ptr())


class _Options(ctypes.Structure):
    _fields_ = (
        ("sm_count", ctypes.c_int),
        ("deadline_s", ctypes.c_double),
        ("all_by_pointer", ctypes.c_int),
        ("shared_gpu", ctypes.c_void_p),
    )


class _Handle:
    def __init__(self, spec: Mapping[str, Any], folder: Path, comm: int, sizes: list[int]) -> None:
        self.sizes, self.pointer = sizes, ctypes.c_void_p()
        self.is_retired = self.was_captured = False
        self.raw_stream: int | None = None  # of the last step
        self._stream: Any = None
        self._name, self._path = spec["name"], folder / f"lib{spec['name']}.so"
        if self._path not in _in_use:
            self._library = ctypes.CDLL(str(self._path))
        else:  # a step's globals serve one handle, so another needs a copy of the library
            with tempfile.TemporaryDirectory() as scratch:
                self._library = ctypes.CDLL(shutil.copy(self._path, scratch))
        self.function("last_error").restype = ctypes.c_char_p
        self.step = self.function("step")
        self.step.argtypes = [ctypes.c_void_p] * 4
        largest = _array(ctypes.c_int64, sizes)
        options = ctypes.byref(_Options(all_by_pointer=1))
        self.call("create", ctypes.c_void_p(comm), largest, options, ctypes.byref(self.pointer))
        # The step's globals outlive the handle, so this copy is never used for another.
        _in_use.add(self._path)
        self.ranks_per_node = self.function("ranks_per_node")(self.pointer)

    def move_to(self, stream: Any) -> None:
        if self._stream is not None:  # two steps must not run at once
            stream.wait_stream(self._stream)
        self._stream, self.raw_stream = stream, stream.cuda_stream

    def function(self, name: str) -> Any:
        return getattr(self._library, f"{self._name}_{name}")

    def call(self, name: str, *arguments: Any) -> None:
        if self.function(name)(*arguments):
            raise self.error()

    def error(self) -> RuntimeError:
        return RuntimeError(f"{self._name}: {self.function('last_error')().decode()}")

    def destroy(self) -> None:
        self.function("destroy")(self.pointer)


class PreparedStep:
    """A step at one shape. Every call pays for what is not worked out here beforehand."""

    def __init__(
        self,
        spec: Mapping[str, Any],
        handle: _Handle,
        sizes: Sequence[int],
        shapes: Mapping[str, Sequence[int]],
        device: Any,
    ) -> None:
        self.handle, self._index = handle, device.index
        self._sizes = _array(ctypes.c_int64, sizes)
        slots, inputs, outputs = spec["pointers"], spec["inputs"], spec["outputs"]
        self._pointers = _array(ctypes.c_void_p, [None] * len(slots))

        def allocator(name: str) -> Callable[[], Any]:
            """Inductor's, which goes around the dispatcher."""
            empty = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
            shape = tuple(shapes[name])
            strides = torch.empty(shape, device="meta").stride()
            return partial(empty, shape, strides, getattr(torch, spec["buffers"][name]["dtype"]))

        self._new_outputs = [allocator(name) for name in outputs]
        # Each pairs a place among the inputs or the outputs with a pointer's slot or an output.
        ins = list(enumerate(inputs))
        self._read = [(at, slots.index(name)) for at, name in ins if name not in outputs]
        self._updated = [(at, outputs.index(name)) for at, name in ins if name in outputs]
        self._written = [(at, slots.index(name)) for at, name in enumerate(outputs)]

    def __call__(self, tensors: Sequence[Any]) -> list[Any]:
        handle, pointers = self.handle, self._pointers
        if torch._C._cuda_getDevice() != self._index:
            with torch.cuda.device(self._index):
                return self(tensors)
        stream = torch._C._cuda_getCurrentRawStream(self._index)
        if torch._C._cuda_isCurrentStreamCapturing():
            handle.was_captured = True
        elif stream != handle.raw_stream:
            handle.move_to(torch.cuda.current_stream())

        outputs, packed = [new() for new in self._new_outputs], []
        for at, output in self._updated:
            outputs[output].copy_(tensors[at])
        for at, slot in self._read:
            pointers[slot] = address = tensors[at].data_ptr()
            if address % _ALIGNMENT or not tensors[at].is_contiguous():
                packed.append(tensors[at].clone(memory_format=torch.contiguous_format))
                pointers[slot] = packed[-1].data_ptr()
        for at, slot in self._written:
            pointers[slot] = outputs[at].data_ptr()
        if handle.step(handle.pointer, pointers, self._sizes, stream):
            raise handle.error()
        return outputs


def _array(kind: Any, values: Sequence[Any]) -> Any:
    return (kind * max(1, len(values)))(*values)


def _close_at_exit(close: Callable[[], None]) -> None:
    """After an exception the other ranks may never come, so nothing waits for them."""
    if not hasattr(sys, "last_value"):
        close()
