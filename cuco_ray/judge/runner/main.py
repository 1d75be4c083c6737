"""The runner process: it hosts the ranks, and answers the watchdog until a program breaks it."""

import fcntl
import os
import signal
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from cuco_ray.errors import UserError
from cuco_ray.judge.multinode.consensus import RunnerDone, RunnerGathering, RunnerLost
from cuco_ray.judge.multinode.node_slot import NodeSlot
from cuco_ray.judge.multinode.process_group import ProcessGroup
from cuco_ray.judge.preflight.inventory import survey
from cuco_ray.judge.runner import gpu, sim
from cuco_ray.judge.runner.abi import RanksAborted
from cuco_ray.judge.runner.other_shapes import MultiShapeRunner


def serve(connection: Connection) -> None:
    """Replies to each (method, arguments) with Stages and Gatherings, and then a result."""

    def gather(value: object) -> list[Any]:
        connection.send(RunnerGathering(value))
        values: list[Any] = connection.recv()
        return values

    workload, topology, settings, seed, place = connection.recv()
    slot = place and NodeSlot(place[0], place[1], gather)
    processes = ProcessGroup(topology, slot)
    try:
        if not topology.simulated:
            gpu.set_environment(topology)
        connection.send(found := survey(topology, slot, processes))
        found.require_fit()
        if topology.simulated:
            platform = sim.platform(workload, topology)
        else:
            platform = gpu.platform(workload, topology, slot)
        stages = MultiShapeRunner(
            workload, topology, settings, platform, seed, connection.send, processes
        )
        connection.send(RunnerDone(None))
        while True:
            method, arguments = connection.recv()
            connection.send(RunnerDone(getattr(stages, method)(*arguments)))
    except RanksAborted as lost:
        connection.send(RunnerLost(lost.status, str(lost), lost.in_first_round))
    except MemoryError as error:
        advice = "Make it smaller with dims.NAME=SIZE, or use fewer ranks."
        connection.send(UserError(f"the shape does not fit in memory ({error}). {advice}"))
    except UserError as error:
        connection.send(error)


def _die_with_parent() -> None:
    """Standard input closes however the parent ends, even by SIGKILL.

    The kernel then kills this process and all that it has forked, whatever they are doing. The
    thread is for a parent that is gone already, and for sandboxes that deliver no such signal.
    """
    stdin = sys.stdin.fileno()
    fcntl.fcntl(stdin, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(stdin, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(stdin, fcntl.F_SETFL, fcntl.fcntl(stdin, fcntl.F_GETFL) | os.O_ASYNC)
    os.read(stdin, 1)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    np.seterr(all="ignore")  # wrong outputs are full of NaN
    serve(Connection(int(sys.argv[1])))
    os._exit(0)  # an orderly exit would wait for ranks that may never return
