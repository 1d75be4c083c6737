"""`topology.profile`: the rates of the hardware that the simulator models."""

import math
import os
from pathlib import Path

from cuco_ray.errors import UserError
from cuco_ray.util.files import expand_home
from cuco_ray.util.paths import CONFIGS
from cuco_ray.util.suggest import suggest
from cuco_ray.util.yaml_file import YamlNode, read_yaml

_PROFILES = CONFIGS / "hardware"

# The least and the most that each number of a profile may be.
_COUNTS = {
    "sm_count": (1, 1024),
    "threads_per_sm": (1024, 1 << 16),
    "blocks_per_sm": (1, 1024),
    "shared_kib_per_sm": (64, 1 << 14),
    "memory_gib": (1, 1 << 14),
    "blas_idle_sms": (0, 1024),
    "collective_blocks": (1, 64),
}
_RATES = (
    *("clock_ghz", "sm_tensor_tflops", "sm_scalar_tflops", "sm_feed_gbytes", "sm_memory_gbytes"),
    *("sm_peer_gbytes", "memory_gbytes", "node_gbytes", "collective_node_gbytes"),
)
_DELAYS = ("launch_us", "graph_launch_us", "proxy_us", "link_latency_us", "collective_us")
_RANGES = {
    **_COUNTS,
    **dict.fromkeys(_RATES, (0.001, 1e6)),
    **dict.fromkeys(_DELAYS, (0.01, 1e4)),
    "collective_link_share": (0.01, 1),
}


def profile_file(name: str) -> Path | None:
    """The user's own file that `name` stands for. A shipped profile of that name comes first."""
    path = expand_home(name)
    return path if name.lower() not in _shipped() and os.path.isfile(path) else None  # noqa: PTH113


def read_profile(name: str) -> dict[str, str | float]:
    """`name` is a shipped profile's, or a file."""
    if (path := profile_file(name) or _shipped().get(name.lower())) is None:
        hint = suggest(name, _shipped())
        raise UserError(f"topology.profile: '{name}' is neither a profile nor a file; {hint}")
    if (document := read_yaml(path)) is None:
        raise UserError(f"{path} is empty. Start from a copy of {_PROFILES / 'h100.yaml'}.")
    keys = ("name", *_RANGES)
    entries = document.mapping(keys, required=[key for key in keys if key != "graph_launch_us"])
    entries = {"graph_launch_us": entries["launch_us"], **entries}
    return {"name": entries["name"].text(), **{key: _number(key, entries[key]) for key in _RANGES}}


def _shipped() -> dict[str, Path]:
    return {file.stem: file for file in sorted(_PROFILES.glob("*.yaml"))}


def _number(key: str, value: YamlNode) -> float:
    least, most = _RANGES[key]
    try:
        number = float(value.text())
    except ValueError:
        number = math.nan
    if not least <= number <= most or (key in _COUNTS and not number.is_integer()):
        kind = "a whole number" if key in _COUNTS else "a number"
        raise value.error(f"must be {kind} from {least:g} to {most:g}, not '{value.text()}'")
    return number
