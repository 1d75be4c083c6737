"""Each lowered collective against NCCL's own, on two ranks: the same bytes, and both times.

    python -m benchmarks.collectives NODES [GENE=VALUE,... ...]

Each further argument adds a column for that change of the directive. Without a GPU it runs the
small sizes in the simulator. A size is that of the call's `count` argument.
"""

import sys

from benchmarks.calls import CALLS, Calls, run_and_exit
from benchmarks.harness import Targets, genes_of
from cuco_ray.judge import gpu_count
from cuco_ray.topology import Topology

SIZES = (4, 4100, 64 << 10, 1 << 20, 4 << 20, 32 << 20, 256 << 20)
AS_NCCL = {"blocks": 8, "threads": 1024}  # the runner gives NCCL 8 CTAs
FROM_BYTES = 1 << 20


def spelt(size: int) -> str:
    shift, unit = next(u for u in ((20, "MiB"), (10, "KiB"), (0, "B")) if size % (1 << u[0]) == 0)
    return f"{size >> shift} {unit}"


def main() -> None:
    nodes, changes = int(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2:]
    topology = Topology("shared" if gpu_count() else "sim", nodes, 2 // nodes)
    sizes = SIZES[:2] if topology.simulated else SIZES
    columns = [AS_NCCL | genes for genes in ({}, *map(genes_of, changes))]
    calls = Calls(topology, "float32", sizes[-1], columns)

    print(f"{nodes} node(s), microseconds [{topology.label}]")
    print("| Call | Size | Output | NCCL | Ours |", *(f"{change} |" for change in changes))
    rows = {}
    for call in CALLS:
        for size in sizes:
            row = rows[call, size] = calls.compare(call, size)
            output = "same" if all(outcome.same for outcome in row) else "DIFFERS"
            cells = [call, spelt(size), output, *(f"{outcome.us:.1f}" for outcome in row)]
            print(f"| {' | '.join(cells)} |", flush=True)

    targets = Targets(topology.label)
    wrong = sum(not all(outcome.same for outcome in row) for row in rows.values())
    targets.check("outputs that differ from NCCL's", f"{wrong} of {len(rows)}", "0", not wrong)
    large = [size for size in sizes if size >= FROM_BYTES]
    for call in CALLS if nodes == 1 and large else ():
        worst = min(rows[call, size][0].us / rows[call, size][1].us for size in large)
        targets.check(f"{call}, least speedup from 1 MiB", f"{worst:.2f}", "1", worst >= 1)
    targets.exit()


if __name__ == "__main__":
    run_and_exit(main)
