"""The collectives with compression=lossless against the same without. Needs a GPU.

    python -m benchmarks.compression [GENE=VALUE,... ...]

The values are normally distributed bfloat16, 32 MiB for each peer, between two nodes at 200 Gb/s.
Each argument adds a further compressed directive.
"""

import sys

from benchmarks.calls import Calls, run_and_exit
from benchmarks.harness import Targets, genes_of
from cuco_ray.topology import Topology

SIZE = 32 << 20
MOST_BYTES = 0.75
LEAST_SPEEDUPS = {"AlltoAll": 1.2, "SendRecv": 1.2, "AllGather": 1.0, "AllReduce": 1.0}


def main() -> None:
    topology = Topology("shared", 2, 1, 200)
    changes = [{"compression": "lossless"} | genes for genes in ({}, *map(genes_of, sys.argv[1:]))]
    calls, targets = Calls(topology, "bfloat16", SIZE, [{}, *changes]), Targets(topology.label)
    for call, least in LEAST_SPEEDUPS.items():
        nccl, plain, packed, *others = calls.compare(call, SIZE)
        speedup, share = plain.us / packed.us, packed.sent_bytes / plain.sent_bytes
        times = f"NCCL {nccl.us:.0f} us, plain {plain.us:.0f}, compressed {packed.us:.0f}"
        targets.check(call, f"{times}: {speedup:.2f}x", f"{least}x", speedup >= least)
        targets.check("its bytes", f"{share:.1%}", f"{MOST_BYTES:.0%}", share <= MOST_BYTES)
        targets.check("its output", "same" if packed.same else "differs", "NCCL's", packed.same)
        for change, other in zip(sys.argv[1:], others, strict=True):
            targets.note(change, f"{other.us:.0f} us, {other.sent_bytes / plain.sent_bytes:.1%}")
    targets.exit()


if __name__ == "__main__":
    run_and_exit(main)
