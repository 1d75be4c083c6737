"""The CUDA that steps borrow: architecture guards, CUB, cuBLAS and the math library."""

from cuco_ray.ir import ByteRange, dependences
from cuco_ray.judge import LocalJudge
from cuco_ray.judge.recording import record_step
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.lowering.schedules.choice import schedules_for
from cuco_ray.records import Status
from cuco_ray.topology import Topology
from cuco_ray.util.files import write_folder
from cuco_ray.workload import load_workload
from tests.sim.steps import assert_rejected, assert_verified, kernel, step

GUARDED = """
namespace place {
struct Code {
  __host__ __device__ static int arch() {
#ifdef __CUDA_ARCH__
    return __CUDA_ARCH__;
#else
    return 0;
#endif
  }
};
}
__global__ void probe() {
#if __CUDA_ARCH__ < 800
  assert(false);
#endif
  assert(place::Code::arch() == 900);
}"""


def test_host_and_device_each_see_their_side_of_a_guard(judge):
    host = "assert(place::Code::arch() == 0); probe<<<1, 2, 0, s>>>();"
    assert_verified(judge.check(step(host, GUARDED), 0))


CUB = """
  using Reduce = cub::BlockReduce<int, 72>;
  using Scan = cub::BlockScan<int, 72>;
  __shared__ union { Reduce::TempStorage reduce; Scan::TempStorage scan; } room;
  const int sum = Reduce(room.reduce).Sum(t);
  assert(t || sum == 71 * 36);
  __syncthreads();
  const int most = Reduce(room.reduce).Reduce(t, cuda::maximum<>(), 40);
  assert(t || most == 39);
  __syncthreads();
  int items[2] = {1, 1}, total;
  Scan(room.scan).ExclusiveSum(items, items, total);
  assert(items[0] == 2 * t && items[1] == 2 * t + 1 && total == 144);
  cub::BlockStore<int, 72, 2>().Store(w, items);
  __syncthreads();
  cub::BlockLoad<int, 72, 2, cub::BLOCK_LOAD_STRIPED>().Load(w, items, 100, -1);
  assert(items[0] == t && items[1] == (t < 28 ? t + 72 : -1));
  auto carried = [](int total) { return total + 1000; };
  Scan(room.scan).InclusiveSum(2, total, carried);
  assert(total == 1144 + 2 * t + 2);
  __shared__ cub::WarpReduce<double, 8>::TempStorage eights[9];
  const double part = cub::WarpReduce<double, 8>(eights[t / 8]).Sum(t);
  assert(t % 8 || part == 8 * t + 28);
  __shared__ cub::WarpScan<int, 8>::TempStorage scans[9];
  cub::WarpScan<int, 8>(scans[t / 8]).ExclusiveSum(3, total);
  assert(total == t % 8 * 3);
"""


def test_cub_reduces_scans_loads_and_stores(judge):
    assert_verified(judge.check(kernel(CUB, "1, 72", "#include <cub/cub.cuh>"), 0))


MATH = """
  const auto near = [](double a, double b) { return fabs(a - b) <= 1e-6 * fabs(b); };
  assert(near(erf(erfinv(0.3)), 0.3) && near(erff(erfinvf(-0.99f)), -0.99));
  assert(near(erfc(erfcinv(1e-30)), 1e-30) && near(normcdfinv(0.975), 1.959964));
  assert(cospif(0.5f) == 0 && sinpi(3.0) == 0 && near(sinpif(-0.25f), -M_SQRT1_2));
  assert(near(erfcx(30.0), 0.01879589) && near(cyl_bessel_i1f(2), 1.5906369));
  assert(norm3df(1, 2, 2) == 3 && rcbrtf(8) == 0.5f && near(normcdff(1), 0.8413447));
  assert(__fadd_ru(1, 1e-9f) > 1 && __fadd_rd(1, 1e-9f) == 1 && __ddiv_rd(1, 3) < __ddiv_ru(1, 3));
  assert(__double2int_rd(-0.5) == -1 && __float2ll_rz(1e30f) == LLONG_MAX);
"""


def test_the_math_library_gives_known_values(judge):
    assert_verified(judge.check(kernel(MATH, "1, 1"), 0))


def test_memory_is_gone_when_its_stream_has_freed_it(judge):
    late = "int* p; cudaMallocAsync(&p, 4, s); cudaFreeAsync(p, s); set<<<1, 1, 0, s>>>(p);"
    verdict = judge.check(step(late, "__global__ void set(int* p) { *p = 1; }"), 0)
    assert_rejected(verdict, Status.CRASH, "has been freed")


SOLVER = {
    "workload.yaml": """
dims: {n: 48}
check_dims: [{n: 3}, {n: 20}]
buffers:
  a: {role: input, dtype: double, shape: [n, n]}
  y: {role: output, dtype: float64, shape: [n, n]}
""",
    "host.cu": """#include <cublas_v2.h>
#include <cuco/step.cuh>
extern "C" void cuco_step(cuco::Rank& r) {
  const int n = r.dim("n");
  double *a = r.buffer<double>("a"), *y = r.buffer<double>("y"), *square, norm;
  const double one = 1, zero = 0;
  cudaMallocAsync(&square, n * n * sizeof(double), r.stream);
  cublasDgemm(r.cublas(), CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n, a, n, &zero, square, n);
  cublasDnrm2(r.cublas(), n * n, a, 1, &norm);
  cublasDaxpy(r.cublas(), n * n, &norm, a, -1, square, 1);
  ncclAllReduce(square, y, n * n, ncclDouble, ncclSum, r.comm, r.stream);
  cudaFreeAsync(square, r.stream);
}
""",
    "reference.py": """
def reference(xp, inputs, dims):
    y = sum(r["a"] @ r["a"] + xp.linalg.norm(r["a"]) * r["a"][::-1, ::-1] for r in inputs)
    return [{"y": y} for _ in inputs]
""",
}


def test_a_float64_step_is_held_to_float64_and_its_cublas_calls_are_in_its_graph(tmp_path):
    write_folder(tmp_path, SOLVER)
    workload = load_workload(tmp_path, Topology("sim"))
    with LocalJudge(workload, Topology("sim"), JudgeSettings()) as judge:
        assert_verified(judge.check(workload.host, 0))
        narrowed = workload.host.replace("  cublasDaxpy", "  norm = float(norm);\n  cublasDaxpy")
        assert_rejected(judge.check(narrowed, 0), Status.WRONG_RESULT, "y")
    ops = record_step(workload, Topology("sim")).ops[0]
    assert {op.site.line for op in ops if op.writes} == {8, 9, 10, 11}
    summed = next(needs for op, needs in zip(ops, dependences(ops), strict=True) if op.collective)
    assert {ops[i].site.line for i in summed} == {8, 9, 10}  # the norm comes through the host


LAYER = {
    "workload.yaml": """
dims: {tokens: 9}
check_dims: [{tokens: 1}, {tokens: 9}]
build: {libs: [cublasLt]}
buffers:
  x: {role: input, dtype: e4m3, shape: [tokens, 32]}
  w: {role: weight, dtype: e4m3, shape: [16, 32]}
  scale: {role: input, dtype: float32, shape: [1]}
  bias: {role: weight, dtype: bf16, shape: [16]}
  y: {role: output, dtype: bf16, shape: [world, tokens, 16]}
""",
    "host.cu": """#include <cublasLt.h>
#include <cuco/step.cuh>
template <typename T>
void set(cublasLtMatmulDesc_t matmul, cublasLtMatmulDescAttributes_t which, T value) {
  cublasLtMatmulDescSetAttribute(matmul, which, &value, sizeof value);
}
extern "C" void cuco_step(cuco::Rank& r) {
  const int tokens = r.dim("tokens");
  cuco::bf16 *y = r.buffer<cuco::bf16>("y"), *own = y + r.rank * tokens * 16;
  cublasLtMatmulDesc_t matmul;
  cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  set(matmul, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
  set(matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, r.buffer<char>("bias"));
  set(matmul, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, r.buffer<float>("scale"));
  cublasLtMatrixLayout_t a, b, d;
  cublasLtMatrixLayoutCreate(&a, CUDA_R_8F_E4M3, 32, 16, 32);
  cublasLtMatrixLayoutCreate(&b, CUDA_R_8F_E4M3, 32, tokens, 32);
  cublasLtMatrixLayoutCreate(&d, CUDA_R_16BF, 16, tokens, 16);
  const float alpha = 2, beta = 0;
  cublasLtMatmul((cublasLtHandle_t)r.cublas(), matmul, &alpha, r.buffer<char>("w"), a,
                 r.buffer<char>("x"), b, &beta, own, d, own, d, nullptr, nullptr, 0, r.stream);
  ncclAllGather(own, y, tokens * 16, ncclBfloat16, r.comm, r.stream);
  for (auto layout : {a, b, d}) cublasLtMatrixLayoutDestroy(layout);
  cublasLtMatmulDescDestroy(matmul);
}
""",
    "reference.py": """
def reference(xp, inputs, dims):
    sums = [2 * r["scale"] * (r["x"] @ r["w"].T) + r["bias"] for r in inputs]
    return [{"y": xp.maximum(xp.stack(sums), 0)} for _ in inputs]
""",
}


def test_cublaslt_scales_fp8_and_applies_its_epilogue(tmp_path):
    write_folder(tmp_path, LAYER)
    workload = load_workload(tmp_path, Topology("sim"))
    with LocalJudge(workload, Topology("sim"), JudgeSettings()) as judge:
        assert_verified(judge.check(workload.host, 0))
        unbiased = workload.host.replace("RELU_BIAS", "RELU")
        assert_rejected(judge.check(unbiased, 0), Status.WRONG_RESULT, "y")

    graph = record_step(workload, Topology("sim"))
    matmul, _ = graph.ops[1]
    assert (matmul.site.name, matmul.gemm.a_type) == ("cublasLtMatmul", "float8_e4m3")
    sizes = {"w": 16 * 32, "x": 9 * 32, "bias": 16 * 2, "scale": 4}
    assert matmul.reads == tuple(ByteRange(name, 0, size) for name, size in sizes.items())
    assert matmul.writes == (ByteRange("y", 9 * 16 * 2, 9 * 16 * 2),)
    assert schedules_for(graph) == []  # none can move it or cut it
