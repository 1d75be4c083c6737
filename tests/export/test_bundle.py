import ast
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuco_ray.build import Target
from cuco_ray.errors import UserError
from cuco_ray.export import codegen
from cuco_ray.export.bundle import bundle
from cuco_ray.export.manifest import RECORD, ExportManifest
from cuco_ray.export.programs import programs_and_points
from cuco_ray.topology import Topology
from cuco_ray.util.files import write_folder
from cuco_ray.workload import load_workload
from cuco_ray.workload.expressions import ExpressionError, evaluate
from tests.export.building import succeed, summary_on
from tests.lowering.lowered import EXAMPLES, OPEN_CHAIN, ROOT, lowered

EXPRESSIONS = ["a / b", "a % b", "cdiv(a, b) * 1e3", "-a >> 1 << b * b % 5", "min(a, b) ** 2"]
EXPRESSIONS += ["a < b <= 3", "a and b", "not a or b", "max(a, 0) if a != b else +b"]


def exported(folder, layout, kind="sim"):
    topology = Topology(kind, *layout)
    workload = load_workload(folder, topology)
    record = ExportManifest(workload, "80", "NCCL 2.32.7")
    return bundle(record, {1: lowered(workload, topology)}, summary_on(topology))


@pytest.mark.parametrize(("layout", "gin"), [((1, 2), "false"), ((2, 1), "true")])
def test_gin_is_asked_for_only_if_the_directive_uses_it(layout, gin):
    files, _ = exported(EXAMPLES["gemm_reduce_scatter"], layout)
    assert re.findall(r"/\*gin=\*/(\w+)", files["runtime/api.cc"]) == ["false", gin]
    assert "the sizes break the rule m % world == 0" in files["runtime/api.cc"]
    assert "CUCO_CUBLAS" in files["CMakeLists.txt"]


@pytest.mark.parametrize(("rails_only", "rails"), [(False, "0"), (True, "2")])
def test_only_a_step_that_was_judged_on_rails_may_take_gin_along_rails(rails_only, rails):
    topology = Topology("sim", 2, 2, rails_only=rails_only)
    workload = load_workload(EXAMPLES["gemm_reduce_scatter"], topology)
    record = ExportManifest(workload, "80", "NCCL 2.32.7")
    files, _ = bundle(record, {1: lowered(workload, topology)}, summary_on(topology))
    assert re.findall(r"/\*rails=\*/(\d+)", files["runtime/api.cc"]) == [rails] * 2
    assert ("NCCL_CROSS_NIC=0" in files["README.md"]) is rails_only


@pytest.mark.parametrize(
    ("call", "multimem", "flag"),
    [
        ("// ncclGetLsaMultimemPointer", "false", False),
        (
            "ncclLsaBarrierSession<ncclCoopCta> b{c, comm, ncclTeamTagLsa(), 0, true};",
            "true",
            False,
        ),
        ("ncclMultimemCopy(c, x, y, n, comm.lsaMultimem);", "true", True),
    ],
)
def test_multimem_and_the_helpers_flag_are_asked_for_only_if_used(call, multimem, flag):
    topology = Topology("sim", 1, 2)
    workload = load_workload(EXAMPLES["gemm_reduce_scatter"], topology)
    source = f"{workload.host}\n__device__ void f() {{\n{call}\n}}\n"
    record = ExportManifest(workload, "80", "NCCL 2.32.7")
    files, _ = bundle(record, {1: source}, summary_on(topology))
    assert re.findall(r"/\*multimem=\*/(\w+)", files["runtime/api.cc"]) == ["false", multimem]
    assert ("--extended-lambda" in files["CMakeLists.txt"]) == flag


def test_the_note_says_where_it_was_verified_and_only_used_headers_come_along():
    files, warnings = exported(OPEN_CHAIN, (3, 1), "shared")
    assert warnings == []
    for fact in ("3 node(s) of 1", "some GPU", "NCCL 2.32.7", "microbatches=3 n=301", "[a label]"):
        assert fact in files["README.md"]
    assert "include/cuco/collectives/p2p.cuh" in files
    assert "include/cuco/gemm.cuh" not in files
    assert {re.search(r"rank\d", path)[0] for path in files if path.endswith(".out")} == {"rank2"}
    ast.parse(files["examples/torch_op.py"])


@pytest.mark.parametrize(("proxy_only", "default"), [(True, "ON"), (False, "OFF")])
def test_it_builds_with_the_gin_back_ends_that_were_judged(tmp_path, proxy_only, default):
    topology = Topology("shared", 2, 1)
    workload = load_workload(EXAMPLES["gemm_reduce_scatter"], topology)
    ExportManifest.of(workload, Target("90a", proxy_only), "NCCL 2.32.7").write(tmp_path)
    record = ExportManifest.read(tmp_path)
    files, _ = bundle(record, {1: lowered(workload, topology)}, summary_on(topology))
    option, if_on, if_off = re.search(
        r"option\(GIN_PROXY_ONLY .* (\w+)\)\n.*\n(.*)\nelse\(\)\n(.*)", files["CMakeLists.txt"]
    ).groups()
    assert option == default
    left_out = [re.findall(r"NCCL_GIN_(\w+)_ENABLE=0", line) for line in (if_on, if_off)]
    assert left_out == [["GDAKI", "GPI", "EFA_GDA"], ["EFA_GDA"]]
    assert ("-DGIN_PROXY_ONLY=OFF" in files["README.md"]) == proxy_only


def test_the_header_is_plain_c(tmp_path):
    files, _ = exported(EXAMPLES["embedding_all_to_all"], (1, 2))
    (tmp_path / "use.c").write_text(
        files["include/embedding_all_to_all.h"].replace("#pragma once", "")
    )
    succeed("gcc", "-std=c99", "-pedantic-errors", "-fsyntax-only", "use.c", cwd=tmp_path)


def test_the_package_passes_its_pointers_in_the_order_of_the_header():
    files, _ = exported(EXAMPLES["embedding_all_to_all"], (1, 2))
    members = re.findall(r"void\* (\w+); /\*", files["include/embedding_all_to_all.h"])
    spec = json.loads(files["python/cuco_embedding_all_to_all/spec.json"])
    assert spec["pointers"] == members == ["table", "ids", "features"]


@pytest.mark.parametrize(
    ("code", "borrowed"),
    [
        ('r.dev_comm; // r.window("x")', {"x", "y"}),
        ('r.window("y");', {"x"}),
        ('r.dev_comm; send(r.memory("x"));', {"y"}),
        ("r.window(name.c_str());", set()),
        ('} extern "C" void cuco_setup(cuco::Rank& r) {', set()),
    ],
)
def test_a_program_gets_the_callers_memory_unless_it_may_need_its_own(code, borrowed):
    workload = load_workload(ROOT / "examples/scale_and_gather", topology := Topology("sim"))
    source = f"{workload.host}\nvoid more(cuco::Rank& r) {{\n{code}\n}}\n"
    (_, program), _ = programs_and_points(workload, summary_on(topology), {1: source})
    assert program.borrows == borrowed


def test_a_record_comes_back_as_it_was_and_damage_is_named(tmp_path):
    workload = load_workload(ROOT / "examples/scale_and_gather", Topology("sim"))
    ExportManifest.of(workload, Target.simulator()).write(tmp_path)
    assert ExportManifest.read(tmp_path).workload == replace(workload, strategies={})
    (tmp_path / RECORD).write_text('{"workload": []}')
    with pytest.raises(UserError, match="is damaged"):
        ExportManifest.read(tmp_path)


def test_sizes_mean_the_same_in_cpp_and_python(tmp_path):
    cases = []
    for text, a, b in ((t, a, b) for t in EXPRESSIONS for a in (-7, 0, 5) for b in (-2, 0, 3)):
        try:
            value = evaluate(text, {"a": a, "b": b})
        except ExpressionError:
            continue
        names = {"d": {"a": a, "b": b}, "cdiv": lambda a, b: -(-a // b)}
        assert eval(codegen.python(text), names) == value
        cases.append(f"r = {{{a}, {b}}}; assert({codegen.cpp(text)} == {value});")
    (tmp_path / "size.h").write_bytes((ROOT / "cuco_ray/export/runtime/size.h").read_bytes())
    (tmp_path / "session.h").write_text("enum { kBadArgument }; int Error(int, const char*);")
    (tmp_path / "main.cc").write_text(
        '#include <cassert>\n#include "size.h"\nnamespace size = cuco::exported::size;\n'
        "int Error(int, const char*) { return 0; }\n"
        "struct { long a, b; long dim(const char* n) { return *n == 'a' ? a : b; } } r;\n"
        f"int main() {{ {' '.join(cases)} }}"
    )
    succeed("g++", "-std=c++17", "main.cc", cwd=tmp_path)
    succeed("./a.out", cwd=tmp_path)


@given(st.text(max_size=12) | st.sampled_from(["int", "all", "2 steps"]))
def test_any_name_becomes_an_identifier(name):
    assert re.fullmatch(r"(?!int$|all$)[a-z][a-z0-9_]*", codegen.identifier(name))


def test_a_failed_write_leaves_nothing(tmp_path):
    for files in ({"a": "1", "a/b": "2"}, {"../a": "1"}):
        with pytest.raises(UserError):
            write_folder(tmp_path / "out", files)
        assert not list(tmp_path.iterdir())


def test_the_readme_says_how_each_size_was_timed():
    topology = Topology("sim", 1, 2)
    workload = load_workload(EXAMPLES["gemm_reduce_scatter"], topology)
    small = {"dims": {**workload.dims, "m": 2}, "error": "", "launch_mode": "replayed"}
    summary = summary_on(topology) | {"dims": workload.dims, "extra_shapes": [small]}
    summary["topology"]["nccl_settings"] = {"NCCL_CTA_POLICY": "2"}
    record = ExportManifest(workload, "80", "NCCL 2.32.7")
    readme = bundle(record, {1: lowered(workload, topology)}, summary)[0]["README.md"]
    assert "| Timed | with plain launches. At m=2: replayed from CUDA graphs |" in readme
    assert "| NCCL's settings | `NCCL_CTA_POLICY=2` |" in readme
