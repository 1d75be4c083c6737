"""The directive: one choice for each dimension of the design space, and a strategy's knobs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

Value = str | int

DIMENSIONS: Mapping[str, tuple[Value, ...]] = {
    "backend": ("gin", "lsa", "hybrid"),
    "sync": ("barrier", "signal", "signal_shadow", "counter"),
    "issuer": ("thread", "tile8", "tile16", "warp", "warp_span", "cta"),
    "ordering": ("relaxed", "acquire", "release", "acq_rel"),
    "contexts": (1, 2, 4),
    "placement": ("deferred", "stream_split", "tile_fused"),
    "scope": ("local", "world"),
    "granularity": ("per_peer", "per_chunk", "per_tile"),
    "compression": ("none", "lossless", "fp8"),
}
"""The values of each dimension, as `cuco/directive.cuh` spells them."""


@dataclass(frozen=True)
class Directive:
    backend: str
    sync: str
    issuer: str
    ordering: str
    contexts: int
    placement: str
    scope: str
    granularity: str
    compression: str = "none"
    knobs: tuple[tuple[str, int], ...] = ()  # sorted by name, so that equal directives are equal

    def __post_init__(self) -> None:
        for name, values in DIMENSIONS.items():
            if getattr(self, name) not in values:
                raise ValueError(f"{name} cannot be {getattr(self, name)!r}")
        object.__setattr__(self, "knobs", tuple(sorted(self.knobs)))

    @classmethod
    def of(cls, genes: Mapping[str, Value]) -> Self:
        """The inverse of `genes`: whatever is not a dimension is a knob."""
        dimensions: dict[str, Any] = {k: v for k, v in genes.items() if k in DIMENSIONS}
        knobs = tuple((k, int(v)) for k, v in genes.items() if k not in DIMENSIONS)
        return cls(**dimensions, knobs=knobs)

    @property
    def dimensions(self) -> dict[str, Value]:
        return {name: getattr(self, name) for name in DIMENSIONS}

    @property
    def genes(self) -> dict[str, Value]:
        """Dimensions and knobs alike, by name."""
        return self.dimensions | dict(self.knobs)

    @property
    def lossy(self) -> bool:
        return self.compression == "fp8"

    def with_genes(self, changes: Mapping[str, Value]) -> Self:
        return self.of({**self.genes, **changes})

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.genes.items())
