"""Programs whose step calls cublasLtMatmul."""

from pathlib import Path

import pytest

from cuco_ray.errors import UserError
from cuco_ray.frontend.cuda.importer import Importer
from cuco_ray.frontend.cuda.program import UserProgram
from cuco_ray.judge import LocalJudge
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.topology import Topology
from cuco_ray.util.files import write_folder
from cuco_ray.workload import load_workload

pytestmark = pytest.mark.slow

MLP = Path(__file__).with_name("programs") / "mlp.cu"
REFERENCE = """
def reference(xp, inputs, dims):
    total = 0
    for r in inputs:
        h = r["scale"][0] * r["scale"][1] * (r["x"] @ r["up"].T) + r["bias"]
        h = h * (1 + xp.tanh((2 / xp.pi) ** 0.5 * (h + 0.044715 * h**3))) / 2
        total = total + xp.maximum(h @ r["down"] + r["residual"] / len(inputs), 0)
    return [{"y": total} for _ in inputs]
"""


def imported(folder, file):
    return Importer(UserProgram.read([file]), Topology("sim"), JudgeSettings(), folder)


def test_a_layer_with_fp8_epilogues_and_a_residual(tmp_path):
    importer = imported(tmp_path, MLP)
    assert importer.draft.questions == []
    assert len(importer.proved_at) == 2
    write_folder(tmp_path / "mlp", {**importer.draft.files(), "reference.py": REFERENCE})
    workload = load_workload(tmp_path / "mlp", Topology("sim"))
    assert {buffer.name: buffer.role for buffer in workload.buffers} == {
        **dict.fromkeys(("x", "residual"), "input"),
        **dict.fromkeys(("up", "bias", "scale", "down"), "weight"),
        "h": "scratch",
        "y": "output",
    }
    assert set(workload.require) == {"model % 16 == 0", "hidden % 8 == 0"}  # as fp8 needs
    assert "{x, CUDA_R_8F_E4M3, model, tokens, model}" in workload.host
    assert [library.name for library in workload.own_code.libraries] == ["cublasLt"]
    with LocalJudge(workload, Topology("sim"), JudgeSettings()) as judge:
        verdict = judge.check(workload.host, seed=0)
    assert verdict.verified, verdict.message


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("DESC_B_SCALE_POINTER", "DESC_AMAX_D_POINTER", "DESC_AMAX_D_POINTER.* is outside"),
        ("model = 64", "model = 72", "cublasLtMatmul refuses.*multiple of 16 bytes"),
    ],
)
def test_what_is_refused_is_named(tmp_path, right, wrong, cause):
    (tmp_path / "main.cu").write_text(MLP.read_text().replace(right, wrong))
    with pytest.raises(UserError, match=cause):
        imported(tmp_path, tmp_path / "main.cu")
