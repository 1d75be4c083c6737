"""What is dispatched at each shape, with a judge whose times follow the size and the knobs."""

import json
import re
from random import Random

import pytest

from cuco_ray.api import write_report
from cuco_ray.export.bundle import export
from cuco_ray.records import Stage
from cuco_ray.tuner.run import resume
from tests.fakes.context import FakeContext, FakeJudge
from tests.fakes.inline import inline
from tests.fakes.landscape import BASELINE_MS, rejected, timed

CUT = "  static inline int cuts = 4;  // one of: 1 2 4 8 16\n};\n// cut"


class SizedJudge(FakeJudge):
    """The best number of cuts grows with n, and at n=1 everything loses."""

    evaluations = 0

    def __init__(self, n):
        self._n = n

    def evaluate(self, build, seed, confirm_above=None):
        SizedJudge.evaluations += 1
        source, confirms = build.library.decode(), confirm_above is not None
        if "// baseline only" in source and not build.baseline:
            return rejected()
        if cuts := re.search(r"cuts = (\d+)", source):
            if confirms and (self._n, int(cuts[1])) == (4096, 16):
                return rejected(stage=Stage.CONFIRM)
            ms = 1 + 0.1 * max(ratio := int(cuts[1]) * 256 / self._n, 1 / ratio)
        elif "pieces" in source:
            ms = 0.9 if self._n == 64 or "// fast" in source else 2.3
        else:
            ms = 3 if "// slow" in source and self._n > 8 else 2.4
        return timed(2 * BASELINE_MS if self._n == 1 else ms, Random(0), 0, confirms)


class SizedContext(FakeContext):
    def open_judge(self):
        return SizedJudge(self.workload.dims["n"])


@pytest.fixture
def run_at(search, toy):
    def run_at(*sizes, overlapped=""):
        plain = (toy / "strategies/split.cu").read_text()
        (toy / "strategies/cut.cu").write_text(plain.replace("};", CUT))
        for name, text in (
            ("workload.yaml", f"extra_dims: {json.dumps([{'n': n} for n in sizes])}\n"),
            ("overlapped.cu", overlapped),
        ):
            (toy / name).write_text((toy / name).read_text() + text)
        summary, table = search("search.generations=0", workload=toy, context=SizedContext)
        return summary.folder, json.loads((summary.folder / "summary.json").read_text()), table

    return run_at


def test_each_shape_gets_what_is_fastest_and_confirmed_there(run_at):
    folder, summary, table = run_at(1, 4096, 256, 64)
    rows = summary["dispatch"]
    assert [list(row) for row in rows] == [["dims", "id", "ms", "baseline_ms"]] * 5
    assert [(row["dims"]["n"], table.name[row["id"]].split()[0]) for row in rows] == [
        *((1024, "cut"), (1, "host.cu"), (4096, "cut"), (256, "cut"), (64, "overlapped.cu"))
    ]
    assert rows[1]["ms"] == rows[1]["baseline_ms"] == BASELINE_MS
    assert rows[3]["ms"] == pytest.approx(1.1)
    _, large, small, _ = summary["extra_shapes"]
    assert small["chosen"]["knobs"] == {"cuts": 1}
    assert large["chosen"]["knobs"] == {"cuts": 8}  # 16 is faster, but fails its confirmation
    page = write_report(folder).read_text()
    assert "The speedup over host.cu against the size" in page
    assert "cuts=8" in page

    export(folder, out := folder.with_name("library"))
    cuts = [re.findall(r"cuts = (\d+)", f.read_text()) for f in sorted(out.glob("src/step*.cu"))]
    assert cuts == [["4"], ["8"], ["1"], []]
    assert "| n=1 | 0: host.cu |" in (out / "README.md").read_text()

    before = SizedJudge.evaluations
    assert resume(folder, backend=inline(SizedContext)).as_json()["dispatch"] == rows
    assert SizedJudge.evaluations == before


@pytest.mark.parametrize(("n", "knobs"), [(720, {}), (600, {"cuts": 2})])
def test_a_shape_gets_a_program_of_its_own_only_for_a_clear_gain(run_at, n, knobs):
    (shape,) = run_at(n)[1]["extra_shapes"]
    assert max(shape["trials"], key=lambda trial: trial["speedup"])["knobs"] == {"cuts": 2}
    assert shape["chosen"]["knobs"] == knobs


def test_only_a_fully_checked_program_counts_as_gaining_at_a_shape(run_at):
    _, small = run_at(512, 256)[1]["extra_shapes"]
    cuts = [trial for trial in small["trials"] if trial["name"] == "cut"]
    assert [trial["knobs"] for trial in cuts if trial["gains"]] == [{}, {"cuts": 2}, {"cuts": 1}]
    (skimmed,) = (trial for trial in small["trials"] if trial["name"] == "fused")
    assert skimmed["speedup"] > 1.03
    assert not skimmed["gains"]


@pytest.mark.parametrize(
    ("remark", "name"), [("// fast", "overlapped.cu"), ("// fast\n// baseline only", "cut")]
)
def test_a_faster_overlapped_cu_is_dispatched_if_it_passes_as_a_candidate(run_at, remark, name):
    folder, summary, table = run_at(overlapped=remark)
    (row,) = summary["dispatch"]
    assert table.name[row["id"]].split()[0] == name
    assert summary["best"]["name"] == "cut"
    export(folder, out := folder.with_name("library"))
    assert (out / "src/step.cu").read_text() == table.source[row["id"]]


def test_a_run_without_a_winner_is_exported_if_something_gains_at_another_shape(search, toy):
    for strategy in toy.glob("strategies/*.cu"):
        strategy.write_text(strategy.read_text() + "// slow")
    (toy / "overlapped.cu").unlink()
    (toy / "workload.yaml").write_text((toy / "workload.yaml").read_text() + "extra_dims: [{n: 8}]")
    summary, _ = search("search.generations=0", workload=toy, context=SizedContext)
    assert summary.best is None
    export(summary.folder, out := summary.folder.with_name("library"))
    readme = (out / "README.md").read_text()
    assert "| n=1024 | 0: host.cu |" in readme
    assert "| n=8 | 1: #" in readme
