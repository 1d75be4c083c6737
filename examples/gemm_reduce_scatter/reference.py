"""Rank i ends with the i-th share of the rows of the sum of all ranks' products."""


def reference(xp, inputs, dims):
    total = sum(rank["x"] @ rank["w"].T for rank in inputs)
    return [{"y": rows} for rows in xp.split(total, len(inputs))]
