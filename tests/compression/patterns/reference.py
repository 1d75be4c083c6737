import ml_dtypes
import numpy as np

TYPES = (ml_dtypes.bfloat16, np.float16, np.float32)


def normal(rng, count, dtype):
    return rng.standard_normal(count).astype(dtype)


def random_bits(rng, count, dtype):
    return rng.integers(0, 256, count * np.dtype(dtype).itemsize, np.uint8).view(dtype)


def specials(rng, count, dtype):
    """Among normal values, so that their units are still coded. NaNs have random payloads."""
    info, values = ml_dtypes.finfo(dtype), normal(rng, count, dtype)
    odd = [np.nan, np.inf, 0, info.smallest_subnormal, info.smallest_normal, info.max]
    at = rng.integers(0, count, 1 + count // 200)
    values[at] = np.array(odd, dtype)[rng.integers(0, len(odd), at.size)]
    bits = values.view(f"u{values.itemsize}")
    bits[at] ^= rng.integers(0, 2, at.size, bits.dtype) << (8 * values.itemsize - 1)
    bits[np.isnan(values)] |= rng.integers(0, 64, dtype=bits.dtype)
    return values


def half_zeros(rng, count, dtype):
    return np.maximum(rng.standard_normal(count), 0).astype(dtype)


def every_scale(rng, count, dtype):
    """Runs of values from among the denormals up to infinity."""
    info = ml_dtypes.finfo(dtype)
    scales = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp, 1 + count // 1024))
    return (rng.standard_normal(count) * scales.repeat(1024)[:count]).astype(dtype)


def counting(rng, count, dtype):
    """65,536 of them are every 16-bit pattern."""
    size = np.dtype(dtype).itemsize
    bits = (np.arange(count) + rng.integers(1 << 16)) * (1 if size == 2 else 0x10001)
    return bits.astype(f"u{size}").view(dtype)


PATTERNS = (normal, random_bits, specials, half_zeros, every_scale, counting)


def make_inputs(xp, rng, dims):
    on_host = np.random.default_rng(int(rng.integers(0, 1 << 30, 1)[0]))
    count, draw = dims["skew"] + dims["rows"] * dims["pitch"], PATTERNS[dims["pattern"]]
    drawn = (draw(on_host, count, TYPES[dims["type"]]) for _ in range(dims["world"]))
    return [{"x": xp.asarray(values.view(np.uint8))} for values in drawn]


def reference(xp, inputs, dims):
    return [{"y": rank["x"]} for rank in inputs]
