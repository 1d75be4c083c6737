"""How much evidence the judge collects: the `judge.*` configuration keys."""

from dataclasses import dataclass


@dataclass
class JudgeSettings:
    time_rounds: int = 12
    """Timed rounds per candidate."""
    confirm_rounds: int = 48
    """Timed rounds in a confirmation."""
    soak_rounds: int = 48
    """Random checked rounds in a confirmation."""
    long_soak_rounds: int = 272
    """The least length of the long soak; 0 skips it."""
    min_gain: float = 0.01
    """A speedup counts if its whole interval is above 1 plus this."""
    wait_deadline_s: float = 2.0
    """The limit for one device-side wait."""
    timeout_s: float = 120.0
    """The limit for one stage of one candidate. It grows past 8 simulated ranks."""
    simulate_first: bool = True
    """On a GPU, check in the simulator first."""
    graph_replay: bool | None = None
    """Time steps replayed from CUDA graphs. Unset: short ones, with `graph: true`."""
    tune_nccl: bool | None = None
    """Add the best NCCL setting for `host.cu` to `topology.env`. Unset: with a GPU per rank."""
