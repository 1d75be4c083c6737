"""How far rounding alone can take a workload's results from the true ones."""

import re

from cuco_ray.judge.check.codec import is_float
from cuco_ray.judge.check.compare import LEAST_BOUND, RelativeError
from cuco_ray.source.query import COMMENT
from cuco_ray.workload import Workload

# The relative error of one rounding, the least normal number and the largest.
EPSILON = {
    "float64": 2.0**-53,
    "float32": 2.0**-24,
    "float16": 2.0**-11,
    "bfloat16": 2.0**-8,
    "float8_e4m3": 2.0**-4,
    "float8_e5m2": 2.0**-3,
}
SMALLEST = {"float16": 2.0**-14, "float8_e4m3": 2.0**-6, "float8_e5m2": 2.0**-14}
LARGEST = {"float16": 65504.0, "float8_e4m3": 448.0, "float8_e5m2": 57344.0}
SMALLEST |= dict.fromkeys(("float32", "bfloat16"), 2.0**-126) | {"float64": 2.0**-1022}
LARGEST |= dict.fromkeys(("float32", "bfloat16"), 2.0**127) | {"float64": 2.0**1023}

# Of the norm: a long chain of roundings in that type stays below it.
_CEILING = {"float64": 1e-11, "float32": 5e-4, "float16": 2.0**-7, "bfloat16": 2.0**-5}
_HIGHEST_CEILING = 0.2
_WORST_TO_NORM = 8.0
_STEADY_ELEMENTS = 64  # fewer may happen to cancel, which makes their scale too small
# What narrows a value in host.cu where no buffer shows it. TF32 has float16's precision.
_NARROWING = {
    "float32": r"\bfloat[234]?\b|ncclFloat(32)?\b|_32F\b|\d\.?f\b",
    "float16": r"\b(__)?half2?\s*[*>&(]|__floats?2half|ncclHalf|ncclFloat16|_16F\b|TF32",
    "bfloat16": r"bfloat16|\bbf16\b|Bfloat16|_16BF\b",
    "float8_e4m3": r"fp8|ncclFloat8|_8F_",
}


def narrowest_type(workload: Workload) -> str:
    """Among the floats that the workload declares or that host.cu names."""
    texts = [workload.host, *(text for _, text in workload.own_code.files)]
    code = COMMENT.sub("", "\n".join(texts))
    named = [dtype for dtype, pattern in _NARROWING.items() if re.search(pattern, code)]
    declared = [buffer.dtype for buffer in workload.buffers if is_float(buffer.dtype)]
    return max([*(declared or ["float32"]), *named], key=LEAST_BOUND.__getitem__)


def ceiling(dtype: str, elements: int) -> RelativeError:
    """The most that computing in `dtype` explains. Anything more is a disagreement."""
    steadiness = max(1.0, _STEADY_ELEMENTS / max(elements, 1))
    norm = min(_CEILING.get(dtype, _HIGHEST_CEILING) * steadiness, _HIGHEST_CEILING)
    return RelativeError(norm, norm * _WORST_TO_NORM, 0.0)
