"""What the tests of exports share."""

import os
import signal
import subprocess
from pathlib import Path

from cuco_ray.export.cmake_build import build_export
from cuco_ray.records import JUDGE_VERSION


def succeed(*command, cwd, env=None, timeout=600):
    """What it printed. One that takes too long is ended, with the processes that it started."""
    with subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=0,
    ) as process:
        try:
            shown, _ = process.communicate(timeout=timeout)
        except BaseException as error:
            os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                error.add_note((error.output or b"").decode(errors="replace")[-6000:])
            raise
    assert process.returncode == 0, shown[-6000:]
    return shown


def build(folder):
    build_export(Path(folder), jobs=3)


def summary_on(topology, **best):
    """As much of a summary.json as a bundle reads, with made-up figures."""
    best = {"ms": 1, "speedup": 2, "speedup_low": 1.9, "speedup_high": 2.1} | best
    best |= {"id": 1, "name": "winner", "judge_version": JUDGE_VERSION}
    where = {"nodes": topology.nodes, "ranks_per_node": topology.ranks_per_node}
    where |= {"kind": topology.kind, "link_gbps": 200, "device": "some GPU", "sms_per_rank": 64}
    where["rails_only"] = topology.rails_only
    return {"simulated": topology.simulated, "label": "a label", "best": best, "topology": where}
