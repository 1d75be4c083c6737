"""Rank i ends with every table's pooled rows for the i-th share of the batch."""


def make_inputs(xp, rng, dims):
    """The ids range over the whole table."""
    shape = (dims["batch"], dims["bag"])
    return [{"ids": rng.integers(0, dims["rows"], shape)} for _ in range(dims["world"])]


def reference(xp, inputs, dims):
    pooled = xp.stack([rank["table"][rank["ids"]].sum(axis=1) for rank in inputs])
    return [{"features": share} for share in xp.split(pooled, len(inputs), axis=1)]
