// cuBLAS's GEMM: a grid of tiles that each take a whole SM, so it pays for a last, part-filled wave
// and for SMs that communication holds.
#include "sim/runtime/blas.h"

#include <cublasLt.h>

#include <cmath>

#include "sim/runtime/access.h"
#include "sim/runtime/block.h"
#include "sim/runtime/formats.h"
#include "sim/runtime/matrix.h"
#include "sim/runtime/memory.h"
#include "sim/runtime/profile.h"
#include "sim/runtime/recorder.h"

namespace cuco::sim {
namespace {

constexpr int kTileM = 256 / CUCO_SIM_SHRINK, kTileN = 128 / CUCO_SIM_SHRINK;

// Column-major, as cuBLAS has it.
struct Matrix {
  char* data;
  cudaDataType type;
  size_t leading;
  long long stride;

  size_t width() const { return width_of(type); }
  char* at(int batch, int row, int col) const {
    return data + (batch * stride + col * leading + row) * width();
  }

  double load(const char* element) const { return load_as(type, element); }

  void store(char* element, double value) const {
    if (type == CUDA_R_64F) return void(*reinterpret_cast<double*>(element) = value);
    if (type == CUDA_R_32F) return void(*reinterpret_cast<float*>(element) = value);
    if (is_fp8(type)) return void(*element = narrow(fp8_format(type), value, true));
    *reinterpret_cast<uint16_t*>(element) =
        type == CUDA_R_16BF ? to_bf16(value) : narrow(Format::f16, value);
  }

  // Calls `access(operation, address, bytes)` for each column, or for all at once if they abut.
  template <typename Access>
  void report(Access access, ordering::Operation* operation, int batches, int rows,
              int cols) const {
    const int abutting = leading == size_t(rows) ? cols : 1;
    for (int i = 0; i < batches; ++i) {
      for (int col = 0; col < cols; col += abutting) {
        access(operation, at(i, 0, col), size_t(abutting) * rows * width());
      }
    }
  }

  void require(int batches, int rows, int cols) const {
    for (int i = 0; i < batches && rows && cols; ++i) {
      require_on_device(at(i, 0, 0), at(i, rows, cols - 1) - at(i, 0, 0), "cuBLAS");
    }
  }
};

// D = activation(alpha * A * B + beta * C + bias). Only cuBLASLt has a D that is not C.
struct Gemm {
  const char* name;
  Matrix a, b, c, d;
  bool a_transposed, b_transposed;
  int m, n, k, batches;
  double alpha, beta;
  cublasComputeType_t compute;
  int epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  Matrix bias{};
  const float *a_scale = nullptr, *b_scale = nullptr, *d_scale = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;

  // Calls `visit(address, bytes)` for the bias and each scale.
  template <typename Visit>
  void each_vector(Visit visit) const {
    if (bias.data) visit(bias.data, m * bias.width());
    for (const float* scale : {a_scale, b_scale, d_scale}) {
      if (scale) visit(scale, sizeof *scale);
    }
  }

  double finished(double sum, int batch, int row, int col) const {
    double x = alpha * (a_scale ? *a_scale : 1) * (b_scale ? *b_scale : 1) * sum +
               (beta ? beta * c.load(c.at(batch, row, col)) : 0);
    if (bias.data) x += bias.load(bias.at(0, row, 0));
    if (epilogue & CUBLASLT_EPILOGUE_RELU && x < 0) x = 0;
    if (epilogue & CUBLASLT_EPILOGUE_GELU) {
      x *= (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2;
    }
    return d_scale ? x * *d_scale : x;
  }

  bool on_tensor_cores() const { return a.width() <= 2 || compute >= CUBLAS_COMPUTE_32F_FAST_16F; }

  // Tensor cores are as much slower as their terms are wider. cuBLAS keeps the CUDA cores far
  // busier than the usual kernel that the profile describes, and is as quick in float64 as in
  // float32.
  double flop_time() const {
    constexpr double kOverUsualKernel = 1.5;
    return on_tensor_cores() ? profile.tensor_flop * a.width() / 2
                             : profile.scalar_flop / kOverUsualKernel;
  }

  bool sums_in_float32() const {
    return compute != CUBLAS_COMPUTE_16F && compute != CUBLAS_COMPUTE_64F;
  }

  // A sum in half is rounded after each 16 products, which one tensor-core instruction takes.
  double product(int batch, int row, int col) const {
    double sum = 0;
    for (int j = 0; j < k; ++j) {
      sum += a.load(a_transposed ? a.at(batch, j, row) : a.at(batch, row, j)) *
             b.load(b_transposed ? b.at(batch, col, j) : b.at(batch, j, col));
      if (compute == CUBLAS_COMPUTE_16F && j % 16 == 15) {
        sum = widen(Format::f16, narrow(Format::f16, sum));
      }
    }
    return sum;
  }

  // The fast modes round their inputs, and the judge must be able to see that.
  float as_multiplied(float x) const {
    if (compute == CUBLAS_COMPUTE_32F_FAST_16BF) return from_bf16(to_bf16(x));
    if (compute == CUBLAS_COMPUTE_32F_FAST_16F) return widen(Format::f16, narrow(Format::f16, x));
    return x != x ? x : bits_as<float>((bits_as<uint32_t>(x) + 0x1000) & ~0x1fffu);  // TF32
  }

  void unpack(Panel& panel, const Matrix& from, int batch, int rows, bool k_first) const {
    const bool rounds = from.type == CUDA_R_32F && on_tensor_cores();
    panel.reset(rows, k);
    for (int i = 0; i < rows; ++i) {
      float* row = panel.row(i);
      for (int j = 0; j < k; ++j) {
        const float x = from.load(k_first ? from.at(batch, j, i) : from.at(batch, i, j));
        row[j] = rounds ? as_multiplied(x) : x;
      }
    }
  }
};

uint64_t shrunken_tiles(const Gemm& gemm) {
  return uint64_t(gemm.batches) * ((gemm.m - 1) / kTileM + 1) * ((gemm.n - 1) / kTileN + 1);
}

// By the call's size at the timed shape, if that is known, and else by tiles that shrink with it.
GemmPlan plan_of(const Gemm& gemm, int sms) {
  const auto name = [](const Matrix& matrix) {
    const Region* region = arena.find(matrix.data);
    return region ? region->name : "";
  };
  const TimedSize own{0, gemm.m, gemm.n, gemm.k, gemm.batches};
  const uint64_t key = std::hash<std::string>()(name(gemm.a) + name(gemm.b));
  if (const TimedSize size = recorder.sampled ? own : here->image->timed_sizes.next(key, own)) {
    return plan_gemm(size, gemm.a.width(), gemm.flop_time(), sms);
  }
  return {shrunken_tiles(gemm), 2.0 * kTileM * kTileN * gemm.k * gemm.flop_time(), 0};
}

void record(const Gemm& gemm, const Stream& stream) {
  RecordedOp& op = recorder.note_work("gemm", gemm.name, &stream);
  op.add("m", gemm.m).add("n", gemm.n).add("k", gemm.k).add("batches", gemm.batches);
  op.add("a_transposed", gemm.a_transposed).add("b_transposed", gemm.b_transposed);
  op.add("accumulates", gemm.beta != 0);
  for (const auto& [key, matrix] :
       {std::pair{"a", gemm.a}, {"b", gemm.b}, {"c", gemm.c}, {"d", gemm.d}}) {
    op.add_pointer(key, matrix.data);
    op.raw(text(key, "_layout").c_str(),
           text("[", int(matrix.type), ",", matrix.leading, ",", matrix.stride, "]"));
  }
  int count = 0;
  gemm.each_vector([&](const void* data, size_t bytes) {
    const std::string key = text("vector", count++);
    op.add_pointer(key.c_str(), data).add((key + "_bytes").c_str(), bytes);
  });
  op.add("vectors", count);
  op.add_pointer("workspace", gemm.workspace).add("workspace_bytes", gemm.workspace_bytes);
}

class GemmGrid : public Grid {
 public:
  GemmGrid(const Gemm& gemm, GemmPlan plan, int sms)
      : Grid("cuBLAS's GEMM", {256, 0, true}, plan.tiles),
        gemm_(gemm),
        plan_(plan),
        reads_late_(rng.one_in(2)) {
    most_resident = sms;
  }

  void start(uint64_t block, Sm& sm) override {
    if (block == 0 && !reads_late_ && !recorder.sampled) compute();
    if (block == 0) device->tensor_flops += 2.0 * kTileM * kTileN * gemm_.k * shrunken_tiles(gemm_);
    const Time ready = std::max(timeline.now, started_at + plan_.ramp);
    retire(sm, sm.tensor.serve(ready, plan_.tile_time));
  }

  std::string title() const override { return "cuBLAS"; }

  void finish() override {
    if (recorder.sampled) return;
    if (reads_late_) compute();
    const Gemm& g = gemm_;
    if (operation) report_accesses();
    for (int batch = 0; batch < g.batches; ++batch) {
      const double* sum = products_[batch].data();
      for (int col = 0; col < g.n; ++col) {
        char* element = g.d.at(batch, 0, col);
        written(element, g.m * g.d.width());
        for (int row = 0; row < g.m; ++row, element += g.d.width()) {
          g.d.store(element, g.finished(*sum++, batch, row, col));
        }
      }
    }
  }

 private:
  void report_accesses() const {
    const Gemm& g = gemm_;
    const bool a_t = g.a_transposed, b_t = g.b_transposed;
    g.a.report(ordering::operation_reads, operation, g.batches, a_t ? g.k : g.m, a_t ? g.m : g.k);
    g.b.report(ordering::operation_reads, operation, g.batches, b_t ? g.n : g.k, b_t ? g.k : g.n);
    if (g.beta && g.c.data != g.d.data)
      g.c.report(ordering::operation_reads, operation, g.batches, g.m, g.n);
    g.each_vector(
        [&](const void* at, size_t bytes) { ordering::operation_reads(operation, at, bytes); });
    g.d.report(ordering::operation_writes, operation, g.batches, g.m, g.n);
    // Its first byte is enough to show two calls that share it.
    if (g.workspace_bytes) ordering::operation_writes(operation, g.workspace, 1);
  }

  void compute() {
    Panel a, b;
    std::vector<float> sums;
    products_.resize(gemm_.batches);
    for (int batch = 0; batch < gemm_.batches; ++batch) {
      if (!gemm_.sums_in_float32()) {
        for (size_t i = 0; i < size_t(gemm_.m) * gemm_.n; ++i) {
          products_[batch].push_back(gemm_.product(batch, i % gemm_.m, i / gemm_.m));
        }
        continue;
      }
      gemm_.unpack(a, gemm_.a, batch, gemm_.m, gemm_.a_transposed);
      gemm_.unpack(b, gemm_.b, batch, gemm_.n, !gemm_.b_transposed);
      multiply(b, a, sums);
      products_[batch].assign(sums.begin(), sums.end());
    }
  }

  const Gemm gemm_;
  const GemmPlan plan_;
  const bool reads_late_;
  std::vector<std::vector<double>> products_;
};

void enqueue_gemm(RankContext& ctx, const Gemm& gemm, cudaStream_t on, int target_sms) {
  const auto [m, n, k, batches] = std::tuple(gemm.m, gemm.n, gemm.k, gemm.batches);
  gemm.a.require(batches, gemm.a_transposed ? k : m, gemm.a_transposed ? m : k);
  gemm.b.require(batches, gemm.b_transposed ? n : k, gemm.b_transposed ? k : n);
  if (gemm.beta) gemm.c.require(batches, m, n);
  gemm.d.require(batches, m, n);
  gemm.each_vector([](const void* at, size_t bytes) { require_on_device(at, bytes, "cuBLAS"); });
  if (gemm.workspace_bytes) require_on_device(gemm.workspace, gemm.workspace_bytes, "cuBLAS");
  Stream& stream = ctx.own(on, "calls cuBLAS");
  if (recorder.on) record(gemm, stream);
  const int sms = std::min(target_sms, std::max(1, profile.sm_count - profile.blas_idle_sms));
  const GemmPlan plan = plan_of(gemm, sms);
  ctx.launch(stream, [=] { return std::make_unique<GemmGrid>(gemm, plan, sms); });
}

}  // namespace

void lt::enqueue(const Call& call, cudaStream_t stream) {
  const auto matrix = [](const auto& of) {
    return Matrix{(char*)of.data, of.type, size_t(of.leading), of.stride};
  };
  const int m = call.d.rows, n = call.d.cols, k = call.op_a ? call.a.rows : call.a.cols;
  if (m == 0 || n == 0 || call.d.batches == 0) return;
  enqueue_gemm(host("cuBLAS"),
               {"cublasLtMatmul",
                matrix(call.a),
                matrix(call.b),
                matrix(call.c),
                matrix(call.d),
                call.op_a == CUBLAS_OP_T,
                call.op_b == CUBLAS_OP_T,
                m,
                n,
                k,
                call.d.batches,
                call.alpha,
                call.beta,
                call.compute,
                call.epilogue,
                {(char*)call.bias, call.bias_type},
                call.a_scale,
                call.b_scale,
                call.d_scale,
                call.workspace,
                call.workspace_bytes},
               stream, call.sms > 0 ? call.sms : profile.sm_count);
}

}  // namespace cuco::sim

using namespace cuco::sim;

const char* cublasGetStatusString(cublasStatus_t status) {
  static constexpr const char* kNames[] = {"success", "an invalid value was used"};
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) return "the requested functionality is not supported";
  return kNames[status != CUBLAS_STATUS_SUCCESS];
}

cublasStatus_t cublasGetStream(cublasHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode(cublasHandle_t handle, cublasPointerMode_t* mode) {
  *mode = cublasPointerMode_t(handle->scalars_on_device);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  handle->scalars_on_device = mode == CUBLAS_POINTER_MODE_DEVICE;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetSmCountTarget(cublasHandle_t handle, int sms) {
  if (sms < 0) return CUBLAS_STATUS_INVALID_VALUE;
  handle->sms = sms ? sms : profile.sm_count;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t handle, cublasOperation_t op_a,
                                          cublasOperation_t op_b, int m, int n, int k,
                                          const void* alpha, const void* a, cudaDataType a_type,
                                          int lda, long long a_stride, const void* b,
                                          cudaDataType b_type, int ldb, long long b_stride,
                                          const void* beta, void* c, cudaDataType c_type, int ldc,
                                          long long c_stride, int batches,
                                          cublasComputeType_t compute, cublasGemmAlgo_t) {
  RankContext& ctx = host("cuBLAS");
  const bool a_t = op_a == CUBLAS_OP_T, b_t = op_b == CUBLAS_OP_T;
  const bool fit =
      lda >= std::max(1, a_t ? k : m) && ldb >= std::max(1, b_t ? n : k) && ldc >= std::max(1, m);
  if (std::min({m, n, k, batches}) < 0 || !fit || a_type != b_type) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  if (m == 0 || n == 0 || batches == 0) return CUBLAS_STATUS_SUCCESS;
  if (a_type >= CUDA_R_8F_E4M3 || c_type >= CUDA_R_8F_E4M3) return CUBLAS_STATUS_NOT_SUPPORTED;
  if (handle->scalars_on_device) {
    fail_candidate(kCucoUnsupported,
                   "calls a GEMM with CUBLAS_POINTER_MODE_DEVICE, which is outside the ",
                   "simulator's subset");
  }
  if ((compute == CUBLAS_COMPUTE_64F) != (a_type == CUDA_R_64F)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Matrix scalar{nullptr, compute == CUBLAS_COMPUTE_64F   ? CUDA_R_64F
                               : compute == CUBLAS_COMPUTE_16F ? CUDA_R_16F
                                                               : CUDA_R_32F};

  const Matrix result{(char*)c, c_type, size_t(ldc), c_stride};
  const Gemm gemm{batches > 1 ? "cublasGemmStridedBatchedEx" : "cublasGemmEx",
                  {(char*)a, a_type, size_t(lda), a_stride},
                  {(char*)b, b_type, size_t(ldb), b_stride},
                  result,
                  result,
                  a_t,
                  b_t,
                  m,
                  n,
                  k,
                  batches,
                  scalar.load(static_cast<const char*>(alpha)),
                  scalar.load(static_cast<const char*>(beta)),
                  compute};
  enqueue_gemm(ctx, gemm, handle->stream, handle->sms);
  return CUBLAS_STATUS_SUCCESS;
}
