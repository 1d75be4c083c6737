// A cuBLAS GEMM as an op. Its arguments say what it touches, whatever the type and the layout.
#pragma once

#include <cublas_v2.h>

#include <cstring>
#include <string>

#include <cuco/overlap/schedule/tiled.cuh>

namespace cuco::overlap {

#ifdef CUCO_SIM
constexpr int kTileRows = cdiv(128, CUCO_SIM_SHRINK), kTileCols = cdiv(256, CUCO_SIM_SHRINK);
#else
constexpr int kTileRows = 128, kTileCols = 256;  // as cuBLAS cuts a large product
#endif

// By number, since not every cuBLAS names them all. 0 for a type that is not a whole number of
// bytes.
inline int element_bytes(cudaDataType type) {
  constexpr int kBytes[] = {4, 8, 2, 1, 8, 16, 4, 2, 1, 2, 4, 8, 4, 8, 2, 4};
  return unsigned(type) < 16 ? kBytes[type] : int(type) == 28 || int(type) == 29;
}

// Column-major, as cuBLAS has it.
struct Matrix {
  char* data;
  cudaDataType type;
  int ld;
  long long stride;  // from one of a batch to the next
  bool is_transposed;
};

// cuBLAS's header also takes a data type for the compute type, as cuBLAS 10 did.
struct ComputeType {
  cublasComputeType_t value;

  ComputeType(cublasComputeType_t type) : value(type) {}
  ComputeType(cudaDataType type) {
    const int number = type;
    value = cublasComputeType_t(number == 2                  ? 64
                                : number == 1 || number == 5 ? 70
                                : number == 10               ? 72
                                                             : 68);
  }
  operator cublasComputeType_t() const { return value; }
};

// alpha or beta, by value: the caller's variable may be gone when the GEMM runs.
struct Scalar {
  alignas(16) char bytes[16] = {};

  static Scalar read(const void* value, cublasComputeType_t compute, cudaDataType c_type) {
    const bool is_complex = int(c_type) == 4 || int(c_type) == 5;
    Scalar scalar;
    std::memcpy(scalar.bytes, value,
                (compute / 2 == 32   ? 2
                 : compute / 2 == 35 ? 8
                                     : 4)
                    << is_complex);
    return scalar;
  }

  static Scalar one(cublasComputeType_t compute) {
    const uint16_t half = 0x3c00;
    const float single = 1;
    const double wide = 1;
    const int32_t integer = 1;
    const void* value = compute / 2 == 32   ? (const void*)&half
                        : compute / 2 == 35 ? (const void*)&wide
                        : compute / 2 == 36 ? (const void*)&integer
                                            : &single;
    return read(value, compute, CUDA_R_32F);
  }

  bool operator==(const Scalar& other) const {
    return !std::memcmp(bytes, other.bytes, sizeof bytes);
  }
};

struct GemmCall {
  enum Dimension { kN, kM, kBatch, kK };  // in the order in which a cut is preferred

  cublasHandle_t handle;
  int sizes[4];
  Matrix a, b, c;
  Scalar alpha, beta;
  cublasComputeType_t compute;
  cublasGemmAlgo_t algorithm;

  void run(cudaStream_t stream) const {
    cudaStream_t bound;
    cublasGetStream(handle, &bound);
    if (bound != stream) cublasSetStream(handle, stream);
    const auto op = [](const Matrix& x) { return x.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
    const cublasStatus_t status =
        sizes[kBatch] == 1
            ? cublasGemmEx(handle, op(a), op(b), sizes[kM], sizes[kN], sizes[kK], alpha.bytes,
                           a.data, a.type, a.ld, b.data, b.type, b.ld, beta.bytes, c.data, c.type,
                           c.ld, compute, algorithm)
            : cublasGemmStridedBatchedEx(handle, op(a), op(b), sizes[kM], sizes[kN], sizes[kK],
                                         alpha.bytes, a.data, a.type, a.ld, a.stride, b.data,
                                         b.type, b.ld, b.stride, beta.bytes, c.data, c.type, c.ld,
                                         c.stride, sizes[kBatch], compute, algorithm);
    if (status != CUBLAS_STATUS_SUCCESS) {
      throw std::runtime_error("a cuBLAS GEMM failed with status " + std::to_string(status));
    }
  }

  // What an index along `cut` touches of a matrix whose product form is `rows` by `cols`.
  Access access(const Matrix& x, Dimension rows, Dimension cols, int cut) const {
    if (x.is_transposed) std::swap(rows, cols);
    const int64_t size = element_bytes(x.type), begin = address(x.data), ld = x.ld * size;
    const int64_t column = sizes[rows] * size, one = (sizes[cols] - 1) * ld + column;
    const int64_t stride = sizes[kBatch] > 1 ? x.stride * size : 0;
    const int64_t end = begin + (sizes[kBatch] - 1) * stride + one;
    const bool writes = &x == &c, is_regular = ld && stride % ld == 0;
    if (cut == kBatch) return {begin, stride, one, 0, end, writes};
    if (cut == cols && (!stride || stride >= one)) return {begin, ld, column, stride, end, writes};
    if (cut == rows && is_regular) return {begin, size, size, ld, end, writes};
    return {begin, 0, is_regular ? column : end - begin, is_regular ? ld : 0, end, writes};
  }

  std::vector<Access> accesses(int cut) const {
    return {access(a, kM, kK, cut), access(b, kK, kN, cut), access(c, kM, kN, cut)};
  }

  GemmCall part(Dimension cut, Piece piece) const {
    GemmCall call = *this;
    const auto skip = [&](Matrix& x, Dimension rows, Dimension cols) {
      if (x.is_transposed) std::swap(rows, cols);
      const int64_t step = cut == kBatch ? x.stride : cut == cols ? x.ld : cut == rows;
      x.data += piece.first * step * element_bytes(x.type);
    };
    skip(call.a, kM, kK), skip(call.b, kK, kN), skip(call.c, kM, kN);
    call.sizes[cut] = piece.count;
    if (cut == kK && !piece.is_first) call.beta = Scalar::one(compute);
    return call;
  }

  bool is_understood() const {
    return element_bytes(a.type) && element_bytes(b.type) && element_bytes(c.type) &&
           sizes[kK] > 0 && std::min({a.stride, b.stride, c.stride}) >= 0;
  }

  // `launch` runs a call, or a part of it along one of the first `cuts` dimensions.
  template <typename Run>
  Op as_op(int cuts, int sms, Run launch) const {
    const double flops = 2.0 * sizes[kM] * sizes[kN] * sizes[kK] * sizes[kBatch];
    Op op{Op::Kind::gemm, flops * element_bytes(a.type), {Access::everything()}, {}, nullptr};
    op.launch = [call = *this, launch](Piece piece, cudaStream_t) {
      launch(piece.axis == Piece::kWhole ? call : call.part(Dimension(piece.axis), piece));
    };
    if (!is_understood()) return op;
    op.whole = accesses(-1);
    const double waves =
        double(cdiv(sizes[kN], kTileRows)) * cdiv(sizes[kM], kTileCols) * sizes[kBatch] / sms;
    for (int cut = 0; cut < cuts; ++cut) {
      const int tile = cut == kM ? kTileCols : kTileRows;
      const int fine = cut == kBatch ? 1 : cdiv(kTileRows, 8);
      const int grain = cut != kBatch && sizes[cut] >= 4 * tile ? tile : fine;
      op.axes.push_back(
          {sizes[cut], grain, accesses(cut), cut == kK ? 0 : sizes[cut] / waves, fine});
    }
    return op;
  }

  // Null unless it is a plain product in T, with its weights as W has them.
  template <typename T, Weights W, Backend kBackend>
  std::shared_ptr<TiledGemm> as_tiled(Fuse<T, W>, const Rank& r, const Wire<kBackend>& wire) const {
    const cudaDataType type = std::is_same_v<T, bf16> ? CUDA_R_16BF : CUDA_R_16F;
    const bool is_plain = sizes[kBatch] == 1 && compute == CUBLAS_COMPUTE_32F && beta == Scalar();
    if (!is_plain || a.type != type || b.type != type || c.type != type || b.is_transposed ||
        a.is_transposed != (W == Weights::nk)) {
      return nullptr;
    }
    float factor;
    std::memcpy(&factor, alpha.bytes, sizeof factor);
    return tiled_gemm<T, W>(r, wire,
                            Matrices<T>{(T*)b.data, (T*)a.data, (T*)c.data, sizes[kN], sizes[kM],
                                        sizes[kK], size_t(b.ld), size_t(a.ld), size_t(c.ld)},
                            factor);
  }
};

// A template, so that only a step that calls cuco::plain_gemm compiles its kernels.
template <typename O, typename Dependent>
void multiply_plainly(const Rank& r, const O& operands, const Dependent&) {
  plain_gemm(r, operands);
}

}  // namespace cuco::overlap
