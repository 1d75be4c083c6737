"""Each rank ends with the RMSNorm that the rank before it computed."""


def reference(xp, inputs, dims):
    def stage(x, gain):
        return x / xp.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * gain

    outgoing = [stage(rank["x"], rank["gain"]) for rank in inputs]
    return [{"incoming": outgoing[i - 1]} for i in range(len(inputs))]
