"""What an op does around its C call. Here the memory is the CPU's, and the step is NumPy's."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from cuco_ray.torch.runtime.native import PreparedStep  # noqa: E402

SHAPE = (3, 4)
SPEC = {
    "inputs": ["sent", "weight", "state", "ring"],
    "outputs": ["ring", "y", "state", "received"],
    "pointers": ["y", "weight", "state", "sent", "ring", "received"],
}
SPEC["buffers"] = {name: {"dtype": "float32"} for name in SPEC["inputs"] + SPEC["outputs"]}


class NumpyHandle:
    def __init__(self):
        self.pointer, self.raw_stream, self.was_captured = None, None, False
        self.streams = []

    def move_to(self, stream):
        self.raw_stream = stream.cuda_stream
        self.streams.append(stream.cuda_stream)

    def step(self, pointer, pointers, sizes, stream):
        assert not any(address % 16 for address in pointers)
        floats = (ctypes.cast(address, ctypes.POINTER(ctypes.c_float)) for address in pointers)
        arrays = (np.ctypeslib.as_array(each, tuple(sizes)) for each in floats)
        y, weight, state, sent, ring, received = arrays
        received[:] = -sent
        ring *= 3
        y[:] = 2 * weight
        state += weight


@pytest.fixture
def cuda(monkeypatch):
    state = SimpleNamespace(cuda_stream=0, is_capturing=False)
    for name, answer in {
        "_cuda_getDevice": lambda: None,
        "_cuda_getCurrentRawStream": lambda index: state.cuda_stream,
        "_cuda_isCurrentStreamCapturing": lambda: state.is_capturing,
    }.items():
        monkeypatch.setattr(torch._C, name, answer, raising=False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: state)
    return state


def prepared():
    shapes = dict.fromkeys(SPEC["buffers"], SHAPE)
    return PreparedStep(SPEC, NumpyHandle(), SHAPE, shapes, torch.device("cpu"))


@pytest.mark.usefixtures("cuda")
def test_inputs_of_any_layout_stay_as_they_are_and_outputs_outlive_the_next_call():
    torch.manual_seed(0)
    step = prepared()
    dense, transposed = torch.randn(4, *SHAPE), torch.randn(4, *SHAPE[::-1]).mT
    misaligned = torch.randn(49)[1:].view(4, *SHAPE)
    calls = [(given, given.clone(), step(list(given))) for given in (dense, transposed, misaligned)]
    for given, before, results in calls:
        sent, weight, state, ring = before
        assert torch.equal(given, before)
        assert all(map(torch.equal, results, (3 * ring, 2 * weight, state + weight, -sent)))


def test_a_step_follows_the_last_one_onto_a_new_stream_unless_that_is_captured(cuda):
    step = prepared()
    for stream, is_capturing in ((0, False), (0, False), (7, False), (9, True), (7, False)):
        cuda.cuda_stream, cuda.is_capturing = stream, is_capturing
        step(list(torch.zeros(4, *SHAPE)))
    assert (step.handle.streams, step.handle.was_captured) == ([0, 7], True)
