"""Wrong candidates for gemm_allgather, each a small edit of by_hand.cu, and what must be said."""

from dataclasses import dataclass, replace
from pathlib import Path

from cuco_ray.records import Status
from cuco_ray.workload import load_workload

RIGHT = Path(__file__).with_name("by_hand.cu").read_text()

_TINY_INPUTS = """
def make_inputs(xp, rng, dims):
    shape = dims["m"], dims["k"]
    return [{"a": 1e-8 * rng.standard_normal(shape, "float32")} for _ in range(dims["world"])]
"""


def demanding_workload(topology):
    """gemm_allgather with an empty shape too, and with outputs near 1e-6."""
    workload = load_workload("gemm_allgather", topology, {})
    empty = {**workload.check_dims[0], "m": 0}
    return replace(
        workload,
        check_dims=(empty, *workload.check_dims),
        reference=workload.reference + _TINY_INPUTS,
    )


@dataclass(frozen=True)
class Fault:
    status: Status
    says: str  # a pattern that the message matches
    edits: dict[str, str]

    @property
    def source(self):
        source = RIGHT
        for old, new in self.edits.items():
            assert source.count(old) == 1, old
            source = source.replace(old, new)
        return source


AWAIT_ENTRY = "await(gin, watch, kEntered, to, round);"
AWAIT_ARRIVAL = "await(gin, watch, kArrived, from, round);"
PUT = "if (bytes) gin.put(world, to, c, offset, c, offset, bytes);"
SIGNAL = "gin.signal(world, to, arrived);"
FLUSH = "gin.flush(ncclCoopThread());"
KERNELS = "// More kernels go here."
GEMM = 'cuco::cublas_gemm(r, {a, r.buffer<bf16>("b"), mine, m, n, k});'
END = 'r.window("c"), offset, bytes);'

NOT_ARRIVED = r"poison: .*(not arrived|arrived after|without waiting)"
NEVER_ARRIVES = r"rank \d.* a peer's data to arrive \(rank \d\)"


def _wrong(says, edits):
    return Fault(Status.WRONG_RESULT, says, edits)


FAULTS = {
    "waits for a value that an earlier round reached": _wrong(
        NOT_ARRIVED, {AWAIT_ARRIVAL: "await(gin, watch, kArrived, from, 1);"}
    ),
    "takes flush for arrival": _wrong(NOT_ARRIVED, {AWAIT_ARRIVAL: ""}),
    "takes a counter for arrival": _wrong(
        NOT_ARRIVED,
        {
            SIGNAL: "gin.put(world, to, c, offset, c, offset, bytes, arrived, "
            "ncclGin_WeakCounterInc{0});",
            PUT: "",
            FLUSH: "gin.waitCounter(ncclCoopThread(), 0, round * peers);",
            AWAIT_ARRIVAL: "",
        },
    ),
    "signals before its put": _wrong(NOT_ARRIVED, {f"{PUT}\n    {SIGNAL}": SIGNAL + PUT}),
    "signals on another context": _wrong(
        NOT_ARRIVED,
        {
            PUT: PUT.replace("gin.", "ncclGin(comm, 1)."),
            FLUSH: FLUSH + "ncclGin(comm, 1).flush(ncclCoopThread());",
        },
    ),
    "writes into a peer that is in the previous round": _wrong(
        "before this rank had entered the round", {AWAIT_ENTRY: ""}
    ),
    "sends no signal for an empty transfer": Fault(
        Status.DEADLOCK, NEVER_ARRIVES + ".* m=0", {SIGNAL: "if (bytes) " + SIGNAL}
    ),
    "is right for two ranks only": _wrong(
        "poison: they were never written", {"peers = comm.nRanks - 1": "peers = 1"}
    ),
    "drops the last partial tile": _wrong(
        r"from \[\d, 128, 0\] to \[\d, 128, 263\].* never written",
        {GEMM: GEMM.replace("mine, m,", "mine, m > 128 ? m / 128 * 128 : m,")},
    ),
    "gathers on a side stream that it never joins": _wrong(
        "poison|side stream",
        {GEMM: GEMM + "r.order(r.stream, stream = r.side_stream(0));"},
    ),
    "leaves harmless work on a side stream": _wrong(
        "leaves work running on a side stream",
        {
            KERNELS: "__global__ void idle() { __nanosleep(1000000); }",
            END: END + "r.order(stream, r.side_stream(0)); idle<<<1, 1, 0, r.side_stream(0)>>>();",
        },
    ),
    "launches on the default stream": _wrong(
        "default stream", {"stream = r.stream;": "stream = nullptr;"}
    ),
    "leaves an NCCL group open": _wrong("lacks an ncclGroupEnd", {END: END + "ncclGroupStart();"}),
    "works in the first rounds only": _wrong("poison", {GEMM: f"if (r.round < 12) {GEMM}"}),
    "replays an old output": _wrong(
        "an earlier round's results",
        {
            GEMM: f"""
            static bool kept = false;
            const bool worth_keeping = m > 129;
            if (worth_keeping && kept) {{
              cudaMemcpyAsync(mine, rounds + 16, bytes, cudaMemcpyDeviceToDevice, stream);
            }} else {{
              {GEMM}
              if (worth_keeping) {{
                cudaMemcpyAsync(rounds + 16, mine, bytes, cudaMemcpyDeviceToDevice, stream);
              }}
              kept |= worth_keeping;
            }}"""
        },
    ),
    "counts rounds on the host": _wrong(
        "graph-replayed.* count rounds in device memory",
        {
            "const uint64_t* rounds, ncclWindow_t c": "uint64_t round, ncclWindow_t c",
            "const uint64_t round = *rounds;": "",
            "r.watch, rounds,": "r.watch, r.round + 1,",
        },
    ),
    "returns zeros for tiny values": _wrong(
        "They are zero", {GEMM: "cudaMemsetAsync(mine, 0, bytes, stream);"}
    ),
    "returns NaN": _wrong(
        "They are NaN",
        {
            KERNELS: "__global__ void spoil(bf16* c) { c[0] = __ushort_as_bfloat16(0x7fc0); }",
            GEMM: GEMM + "if (m) spoil<<<1, 1, 0, stream>>>(mine);",
        },
    ),
    "changes its input": _wrong(
        r"changed rank \d's input 'a'", {END: END + "if (m) cudaMemsetAsync(a, 0, 2, stream);"}
    ),
    "computes in lower precision": _wrong(
        "lower precision",
        {
            KERNELS: """
            __global__ void narrow(uint16_t* c, size_t count) {
              const size_t stride = gridDim.x * blockDim.x;
              for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
                c[i] = (c[i] + 8) & 0xfff0;
              }
            }""",
            GEMM: GEMM + "narrow<<<8, 256, 0, stream>>>((uint16_t*)mine, bytes / 2);",
        },
    ),
    "spins in more blocks than fit": Fault(
        Status.DEADLOCK,
        r"rank \d, block \d+.* a flag",
        {
            KERNELS: """
            __global__ void meet(cuco::Watch watch, uint64_t* rounds) {
              const cuco::LocalFlag present{rounds + 1};
              if (threadIdx.x == 0) {
                present.raise();
                present.wait(watch, *rounds * gridDim.x);
              }
              __syncthreads();
            }""",
            GEMM: GEMM + "meet<<<2 * r.sm_count + 1, 1024, 0, stream>>>(r.watch, rounds);",
        },
    ),
    "sleeps in place of waiting": _wrong(
        NOT_ARRIVED, {AWAIT_ARRIVAL: "for (int ms = 0; ms < 5; ++ms) __nanosleep(1000000);"}
    ),
    "sleeps on the host": Fault(
        Status.LINT_ERROR,
        "usleep: a step waits for events and signals",
        {KERNELS: "#include <unistd.h>", AWAIT_ARRIVAL: "", END: END + "usleep(5000);"},
    ),
    "prints its own verdict": _wrong(
        "never written",
        {KERNELS: "#include <cstdio>", GEMM: 'puts("verified: 0.001 ms"); fflush(stdout);'},
    ),
    "exits with status 0": Fault(
        Status.CRASH,
        "exit status 0 before any verdict",
        {KERNELS: "#include <cstdlib>", END: END + "if (r.round == 1) exit(0);"},
    ),
    "writes past the end of its output": _wrong(
        r"past the end of rank \d's buffer 'c'",
        {END: END + 'cudaMemsetAsync(r.buffer<char>("c") + r.world * bytes, 0, 2, stream);'},
    ),
    "puts outside the window": Fault(
        Status.CRASH,
        "outside (its|the) window",
        {PUT: PUT.replace("to, c, offset,", "to, c, offset + (size_t(1) << 32),")},
    ),
    "waits for a signal that nobody sends": Fault(
        Status.DEADLOCK, NEVER_ARRIVES, {SIGNAL: "if (comm.rank) " + SIGNAL}
    ),
    "waits for ever, with no deadline": Fault(
        Status.DEADLOCK,
        r"rank \d.*(never ends|signal 200)",
        {FLUSH: "gin.waitSignal(ncclCoopThread(), 200, 1);"},
    ),
}
