"""A lowered workload gets compression with no change, and fp8 only if it allows the loss."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from cuco_ray.api import write_report
from cuco_ray.export.bundle import export
from cuco_ray.fastpath.seed import as_lowered
from cuco_ray.judge import LocalJudge
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.propose import strategy_spaces
from cuco_ray.source import read_directive, with_directive
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.cli.command import cuco_ray
from tests.fastpath.lowered import LOSSY_SUM, lowered

PAIR = Topology("sim", 2, 1)
LOSSY = load_workload(LOSSY_SUM, PAIR)
STRICT = replace(LOSSY, buffers=tuple(replace(b, allow_lossy=False) for b in LOSSY.buffers))
FP8 = lowered(LOSSY, PAIR, compression="fp8")


def check(workload, *sources):
    with LocalJudge(workload, PAIR, JudgeSettings()) as judge:
        return [judge.check(source, 0) for source in sources]


@pytest.mark.parametrize(("workload", "offered"), [(STRICT, False), (LOSSY, True)])
def test_fp8_is_in_the_space_only_where_loss_is_allowed(workload, offered):
    (space,) = strategy_spaces(as_lowered(workload), PAIR)
    assert space.seed().with_genes({"compression": "lossless"}) in space
    assert (space.seed().with_genes({"compression": "fp8"}) in space) is offered


def test_lint_refuses_fp8_where_it_is_not():
    with LocalJudge(STRICT, PAIR, JudgeSettings()) as judge:
        verdict = judge.judge(FP8)
    assert (verdict.status, "allow_lossy" in verdict.message) == ("lint_error", True)


def test_the_wider_bound_takes_both_the_key_and_the_directive():
    # It rounds as before, under a directive that says none.
    says_none = with_directive(FP8, read_directive(FP8).with_genes({"compression": "none"}))
    hidden = says_none.replace(
        "static cuco::Collectives<Directive",
        "struct Real : Directive { static constexpr auto compression = cuco::Compression::fp8; };\n"
        "static cuco::Collectives<Real",
    )
    drops_a_term = FP8.replace("ncclSum", "ncclMax")
    found = [*check(LOSSY, FP8, hidden, drops_a_term), *check(STRICT, FP8)]
    assert [verdict.status for verdict in found] == ["verified", *3 * ["wrong_result"]]


def test_a_lossy_winner_is_marked_wherever_its_speedup_is(tmp_path):
    keys = "topology.kind=sim", "search.generations=1", "search.population=2", "search.finalists=1"
    done = cuco_ray("run", LOSSY_SUM, "--out", "run", *keys, "topology.link_gbps=25", cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    run = tmp_path / "run"
    tried = pd.read_parquet(run / "candidates.parquet")
    assert list(tried.compression[1:]) == ["none", "lossless", "fp8"]
    assert set(tried.status) == {"verified"}

    best = json.loads((run / "summary.json").read_text())["best"]
    assert (best["directive"]["compression"], best["lossy"]) == ("fp8", True)
    figure = f"{best['speedup']:.2f}x"
    shown = [line for line in done.stdout.splitlines() if figure in line]
    assert len(shown) >= 3
    assert all("LOSSY" in line for line in shown)
    assert f"{figure} LOSSY over host.cu" in write_report(run).read_text()
    assert any("LOSSY" in warning for warning in export(run, tmp_path / "out"))
    assert "a LOSSY speedup" in (tmp_path / "out/README.md").read_text()
    assert '"sum", 0.125)' in (tmp_path / "out/examples/main.cc").read_text()
