import contextlib
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuco_ray.errors import UserError
from cuco_ray.topology import Topology
from cuco_ray.util.paths import WORKLOADS
from cuco_ray.workload import Limits, Workload, load_workload, shipped_workloads
from cuco_ray.workload.dtypes import DTYPES

PAIR = Topology("sim")
MANIFEST = """\
name: sample
dims:
  rows: 4096
  cols: 1000000
check_dims: [{rows: 2, cols: 8}, {rows: 38, cols: 264}]
buffers:
  x: {role: input, dtype: bfloat16, shape: [rows, cols]}
  y: {role: output, dtype: float32, shape: [world, rows]}
"""
FILES = {
    "workload.yaml": MANIFEST,
    "host.cu": "// Größe → 大小\nvoid step() {\n}\n",
    "reference.py": "def reference(xp, inputs, dims):\n  return []\n",
    "strategies/one.cu": "int one;\n",
}


def write(folder, files=(), save=str.encode):
    for name, text in (FILES | dict(files)).items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(save(text))
    return folder


@pytest.fixture
def load(tmp_path):
    def load(old="", new="", topology=PAIR, **dims):
        """Without `old`, the new text goes at the end."""
        assert old in MANIFEST
        text = MANIFEST.replace(old, new, 1) if old else MANIFEST + new
        return load_workload(write(tmp_path, {"workload.yaml": text}), topology, dims)

    return load


@pytest.mark.parametrize("name", shipped_workloads())
def test_shipped_workloads_load_and_can_travel(name):
    workload = load_workload(name, PAIR)
    assert workload.name == name
    assert workload.graph
    assert pickle.loads(pickle.dumps(workload)) == workload


def test_defaults(load):
    workload = load()
    assert workload.dims == {"world": 2, "nodes": 2, "ranks_per_node": 1, "rows": 4096, "cols": 1e6}
    assert workload.sim_dims == workload.check_dims[1]
    assert (workload.graph, workload.overlapped, workload.limits) == (False, None, Limits())
    assert workload.strategies == {"one": "int one;\n"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(tmp_path, encoding, newline):
    saved = write(tmp_path / "my work é", save=lambda t: t.replace("\n", newline).encode(encoding))
    assert load_workload(saved, PAIR) == load_workload(write(tmp_path / "clean"), PAIR)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1000000", "1e6"),
        ("4096", "4_096"),
        ("4096", '"4096"  # Größe'),
        ("bfloat16", "bf16"),
        ("bfloat16", "BFloat16"),
        ("bfloat16", "torch.bfloat16"),
        ("role: input", "role: Input"),
        (MANIFEST, MANIFEST.replace("  ", "\t").replace(": ", ":\t")),
        ("", "require:\n  # - rows > 1\nlimits:\n"),
    ],
    ids=lambda text: text[:16],
)
def test_values_as_people_type_them(load, old, new):
    assert load(old, new) == load()


@pytest.mark.parametrize(
    ("role", "read", "result", "symmetric"),
    [
        ("input", True, False, True),
        ("weight", True, False, False),
        ("scratch", False, False, True),
        ("output", False, True, True),
        ("inout", True, True, True),
    ],
)
def test_roles(load, role, read, result, symmetric):
    x = load("role: input", f"role: {role}").buffers[0]
    assert (x.is_read, x.is_result, x.symmetric) == (read, result, symmetric)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dtypes(load, dtype):
    x = load("bfloat16", dtype).buffers[0]
    assert DTYPES[x.dtype].numpy.name.startswith(dtype)
    assert x.bytes_at({"rows": 3, "cols": 5}) == 15 * DTYPES[dtype].numpy.itemsize


def test_a_size_follows_the_sizes_that_it_is_made_of(load):
    workload = load(
        "check_dims", "  mine: cdiv(rows, world)\ncheck_dims", Topology("sim", 3), rows=10
    )
    assert [dims["mine"] for dims in (workload.dims, *workload.check_dims)] == [4, 1, 13]


def test_a_function_in_a_shape_needs_no_quotes(load):
    workload = load("[rows, cols]", "[cdiv(rows, 1000), 2]")
    assert workload.buffers[0].shape_at(workload.dims) == (5, 2)


def test_only_a_checked_shape_may_be_empty(load):
    assert load("rows: 2,", "rows: 0,").check_dims[0]["rows"] == 0
    with pytest.raises(UserError, match=r"buffers\.x\.shape\[0\]: must be at least 1"):
        load(rows=0)


def test_a_dim_keeps_its_formula_only_if_every_shape_does(load):
    rows = "  cols: 1000000\n"
    assert load(rows, f"{rows}  half: rows / 2\n").formulas == (("half", "rows / 2"),)
    assert load(rows, f"{rows}  half: rows /\n", half=3).formulas == ()
    assert load("cols: 1000000", "cols: 2 * rows").formulas == ()


def test_requirements_hold_for_the_topology_and_for_overrides(load):
    rule = "require: [rows % world == 0]"
    assert load("", rule, rows=6).dims["rows"] == 6
    with pytest.raises(UserError, match=r":9: .*does not hold at world=2.*rows=7"):
        load("", rule, rows=7)
    with pytest.raises(UserError, match=r"does not hold at world=4.*rows=2,"):
        load("", rule, Topology("sim", 4))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("check_dims", "checkdims", ":5: unknown key 'checkdims'; did you mean 'check_dims'"),
        ("check_dims", "#", ":1: 'check_dims' is missing"),
        ("4096", "4,096", ":3: dims.rows: .*not an integer"),
        ("4096", "-1", ":3: dims.rows: must be at least 0"),
        ("4096", "2 ** 63", ":3: dims.rows: does not fit in 64 bits"),
        ("4096", "", ":3: dims.rows: expected a single value"),
        ("rows: 4096", "world: 2", ":3: dims.world: comes from the topology"),
        ("rows: 4096", "my-rows: 2", ":3: dims.my-rows: not a name"),
        ("{rows: 2,", "{row: 2,", r":5: check_dims\[0\]: unknown key 'row'"),
        ("[{rows: 2, cols: 8}, {rows: 38, cols: 264}]", "[]", ":5: .*at least one"),
        ("bfloat16", "complex64", ":7: buffers.x.dtype: unknown dtype 'complex64'; choose from"),
        ("role: input", "role: inptu", ":7: .*did you mean 'input'"),
        ("role: input, ", "", ":7: buffers.x: 'role' is missing"),
        ("role: input", "role: input, exact: true", ":7: .*only an output"),
        ("[rows, cols]", "[rows, col]", r":7: .*shape\[1\]: unknown name 'col'"),
        ("[rows, cols]", "rows", ":7: .*expected a list"),
        ("  x:", "  x y:", ":7: .*letters, digits and underscores"),
        ("role: output", "role: scratch", "nothing could be checked"),
        ("role: output", "role: output, tolerance: 5%", ":8: .*between 0 and 1"),
        ("role: output", "role: output, tolerance: 0.1, exact: yes", ":8: .*no tolerance"),
        ("role: output", "role: output, exact: true, allow_lossy: true", ":8: .*must equal the"),
        ("role: input", "role: input, allow_lossy: true", ":7: .*only an output"),
        ("", "reference_at: dims", ":9: reference_at: can only be check_dims"),
        ("", "extra_dims: [{rows: 0}]", ":7: .*must be at least 1, but is 0"),
        ("", "graph: maybe", ":9: graph: expected true or false"),
        ("", "cost: {flops: 2 * k}", ":9: cost.flops: unknown name 'k'"),
        ("", "limits: {sms: 0}", ":9: limits.sms: must be at least 1"),
        ("", "limits: {workspace_mb: 1e12}", ":9: limits.workspace_mb: must be at most"),
        (MANIFEST, "# later", "empty; it needs dims"),
    ],
    ids=lambda text: text[:16],
)
def test_a_mistake_has_its_file_line_and_cause(load, old, new, message):
    with pytest.raises(UserError, match=rf"workload\.yaml.*{message}"):
        load(old, new)


@pytest.mark.parametrize(
    ("dims", "message"), [({"row": 1}, "did you mean 'rows'"), ({"rows": -1}, "must be 0 to")]
)
def test_a_wrong_override_is_named(load, dims, message):
    with pytest.raises(UserError, match=rf"dims\.row.*{message}"):
        load(**dims)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("host.cu", None, "No such file"),
        ("host.cu", " " * (3 << 20), "larger than 2 MB"),
        ("reference.py", "x = 1\ndef reference(:\n", "2: invalid syntax"),
        ("reference.py", "def refrence(xp, inputs, dims): ...", "did you mean 'reference'"),
        ("reference.py", "def reference(): ...\ndef make_input(): ...", "mean 'make_inputs'"),
        ("reference.py", "def expected(): ...", "defines no reference"),
        ("reference.py", "x = " + "-" * 100_000 + "1", "nested too deeply"),
    ],
    ids=lambda text: str(text)[:16],
)
def test_a_mistake_in_another_file(tmp_path, name, text, message):
    with pytest.raises(UserError, match=f"{name}:.*{message}"):
        load_workload(write(tmp_path, {name: text}), PAIR)


def test_a_folder_of_the_users_comes_before_a_shipped_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gemm_allgather").mkdir()
    assert load_workload("gemm_allgather", PAIR).name == "gemm_allgather"
    write(tmp_path / "gemm_allgather")
    assert load_workload("gemm_allgather", PAIR).name == "sample"
    assert load_workload("gemm_allgather/workload.yaml", PAIR).name == "sample"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gemm-allgather", "did you mean 'gemm_allgather'"),
        ("~no-such-user", "no folder or shipped workload"),
        ("x" * 5000, "too long"),
        ("/", "is not a workload"),
        (__file__, "To make one: cuco-ray import .*test_loader.py --out DIR"),
        (f"{WORKLOADS}/gemm_allgather/host.cu", "did you mean '.*/gemm_allgather'"),
    ],
    ids=lambda text: text[-16:],
)
def test_a_workload_that_is_not_there(name, message):
    with pytest.raises(UserError, match=message):
        load_workload(name, PAIR)


@given(st.integers(0, len(MANIFEST)), st.integers(0, 12), st.text("a1:,-[]{}\n\t *&(", max_size=3))
def test_a_damaged_manifest_loads_or_is_refused(tmp_path_factory, at, cut, inserted):
    files = {"workload.yaml": MANIFEST[:at] + inserted + MANIFEST[at + cut :]}
    folder = write(tmp_path_factory.getbasetemp() / "damaged", files)
    with contextlib.suppress(UserError):
        assert isinstance(load_workload(folder, PAIR), Workload)
