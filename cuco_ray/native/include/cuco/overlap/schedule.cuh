// cuco::Schedule: a step's launches, GEMMs and collectives, with the same arguments, overlapped.
//
//   static cuco::Schedule<Directive, cuco::bf16> schedule(cuco::Cut::both, {gemm_us, link_us});
//
//   const auto scope = schedule.open(r, {"x", "w", "partial", "y"});  // every buffer
//   schedule.cublas_gemm(r, {x, w, partial, m, n, k});
//   schedule.reduce_scatter(8, partial, y, count, ncclBfloat16, ncclSum, r.comm, r.stream);
//
// The calls are queued until the scope ends. They are then cut into pieces, and issued on r.stream
// in an order that keeps the link busy and gives the results of the order in which they were made.
// A collective's first argument is the number of chunks in which it sends; all ranks give the same.
//
// The arguments after the directive are the types to reduce, and a cuco::Fuse<T, Weights> for each
// kind of GEMM that TileGemm should take, or cuco::LowLatency. The directive needs `backend` and
// three knobs:
//
//   link_percent   scales the estimate of the link's time
//   store_blocks   the blocks that copy to node-mates
//   spare_sms      the SMs that a fused GEMM leaves to the kernels between it and a transfer
//
// A schedule takes all of r.workspace, the last side stream, and the signals of the Exchange with
// id 6.
#pragma once

#include <exception>

#include <cuco/collectives/host_messages.cuh>
#include <cuco/overlap/schedule/executor.cuh>
#include <cuco/overlap/schedule/gemm_op.cuh>
#include <cuco/overlap/schedule/kernel_op.cuh>
#include <cuco/overlap/schedule/one_shot_sum.cuh>
#include <cuco/overlap/schedule/transfers.cuh>

namespace cuco {

template <typename D, typename... Types>
class Schedule {
 public:
  // Cutting a GEMM along k changes its rounding, so it must be asked for.
  Schedule(Cut cut, overlap::Estimates estimates, bool cuts_k = false)
      : cut_(cut), cuts_k_(cuts_k), executor_(cut, estimates) {}

  struct Scope {
    Schedule& schedule;

    ~Scope() noexcept(false) {
      if (std::uncaught_exceptions()) return;
      schedule.flush();
      schedule.executor_.end_step();
    }
  };

  [[nodiscard]] Scope open(Rank& r, std::initializer_list<const char*> buffers) {
    r_ = &r;
    queue_ = {}, by_host_ = {}, group_.clear();
    groups_ = direct_ = 0;
    messages_.assign(2 * r.world, 0);
    sum_ = {};
    const int team = r.dev_comm.lsaSize;
    memory_.bind(r, buffers,
                 kLowLatency ? OneShotSum::bytes_to_reserve(r.workspace.bytes, team) : 0);
    executor_.bind(r, memory_);
    return {*this};
  }

  // Issues what is queued.
  void flush() {
    issue_sum();
    overlap::Queue queue = std::exchange(queue_, {});
    for (overlap::Message& m : queue.messages) m.number = messages_[2 * m.peer + m.sends]++;
    memory_.rewind();
    if (queue.orders) executor_.run(queue);
  }

  // Runs `call`, which the schedule knows nothing about, between what comes before and after it.
  // `side_streams` is how many of them it may use.
  template <typename Call>
  decltype(auto) in_order(int side_streams, Call call) {
    struct Join {
      Schedule& schedule;
      int streams;

      ~Join() {
        --schedule.direct_;
        schedule.join(streams);
      }
    };
    flush();
    fork(side_streams);
    ++direct_, direct_streams_ = side_streams;
    const Join join{*this, side_streams};
    return call();
  }

  // kernel<<<shape>>>(args...), with CUCO_KERNEL(kernel). `describe` gets a Footprint and the args.
  template <SplitMethod kCutting, typename Kernel, typename Describe, typename... Args>
  void launch(Kernel kernel, LaunchShape shape, Describe describe, Args... args) {
    const auto footprint_at = [&](const LaunchShape& at) {
      Footprint footprint(*r_, memory_, at, at.grid.x != shape.grid.x);
      describe(footprint, args...);
      return footprint;
    };
    const bool is_valid = shape.grid.x && shape.grid.y && shape.grid.z && shape.block.x;
    const Footprint whole = is_valid ? footprint_at(shape) : Footprint(*r_, memory_, shape);
    if constexpr (kCutting == SplitMethod::after_sum) {
      const bool is_resident = shape.grid.x <= r_->sm_count && shape.grid.y * shape.grid.z == 1;
      if (sum_.bytes && is_resident && whole.whole_.empty() && !whole.axes_.empty() &&
          whole.names_[0] == 0) {
        sum_.block_bytes = overlap::block_bytes_of(sum_, whole.axes_[0]);
        sum_.prefetch = overlap::prefetch_of(sum_, whole.axes_[0]);
        if (sum_.block_bytes) return kernel(shape, r_->stream, std::exchange(sum_, {}), args...);
      }
    }
    LaunchShape fine =
        shape;  // a grid-stride kernel's blocks all end together, unless there are more
    if (is_valid) fine.grid.x *= std::max<int64_t>(whole.passes(), 1);
    const Footprint cut = fine.grid.x == shape.grid.x ? whole : footprint_at(fine);

    overlap::Op op{overlap::Op::Kind::kernel, whole.us, whole.whole(), {}, nullptr};
    if (kCutting < SplitMethod::whole) op.axes = cut.axes_;
    op.launch = [=, names = cut.names_](overlap::Piece piece, cudaStream_t stream) {
      if constexpr (kCutting == SplitMethod::whole) {
        kernel(shape, stream, args...);
      } else if constexpr (kCutting == SplitMethod::after_sum) {
        kernel(shape, stream, OneShotSum{}, args...);
      } else {
        LaunchShape part = piece.axis == overlap::Piece::kWhole ? shape : fine;
        Blocks blocks{part.grid, {0, 0, 0}, {part.grid.x, part.grid.y, part.grid.z}};
        if (piece.axis != overlap::Piece::kWhole) {
          const auto on_axis = [axis = names[piece.axis]](auto& v) -> unsigned& {
            return axis == 0 ? v.x : axis == 1 ? v.y : v.z;
          };
          on_axis(blocks.first) = piece.first, on_axis(blocks.end) = piece.first + piece.count;
          if (kCutting == SplitMethod::renumbered) on_axis(part.grid) = piece.count;
        }
        kernel(part, stream, blocks, args...);
      }
    };
    enqueue([&] { queue_.add(std::move(op)); });
  }

  cudaError_t memcpy_async(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                           cudaStream_t = nullptr) {
    if (!is_on_device(to, from, kind))
      return in_order(0, [&] { return cudaMemcpyAsync(to, from, bytes, kind, r_->stream); });
    if (bytes) enqueue([&] { queue_.add(overlap::copy_op(to, from, bytes, 16)); });
    return cudaSuccess;
  }

  cudaError_t memcpy_2d_async(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t rows, cudaMemcpyKind kind,
                              cudaStream_t = nullptr) {
    if (!is_on_device(to, from, kind) || width > std::min(to_pitch, from_pitch)) {
      return in_order(0, [&] {
        return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, rows, kind, r_->stream);
      });
    }
    if (width && rows) {
      enqueue(
          [&] { queue_.add(overlap::copy_rows_op(to, to_pitch, from, from_pitch, width, rows)); });
    }
    return cudaSuccess;
  }

  cudaError_t memset_async(void* to, int value, size_t bytes, cudaStream_t = nullptr) {
    const auto fill = [=](size_t first, size_t count, cudaStream_t stream) {
      cudaMemsetAsync(static_cast<char*>(to) + first, value, count, stream);
    };
    const overlap::Access access = overlap::Access::by_byte(to, bytes, true);
    if (bytes) enqueue([&] { queue_.add(overlap::bytewise(bytes, 16, {access}, fill)); });
    return cudaSuccess;
  }

  // The work that the event follows is on r.stream, and may not have been issued yet.
  cudaError_t event_synchronize(cudaEvent_t event) {
    flush();
    const cudaError_t error = cudaEventSynchronize(event);
    return error == cudaSuccess ? cudaStreamSynchronize(r_->stream) : error;
  }

  template <typename T>
  cudaError_t malloc(T** pointer, size_t bytes) {
    const cudaError_t error = cudaMalloc(pointer, bytes);
    if (error == cudaSuccess) memory_.add((void*)*pointer, bytes);
    return error;
  }

  cudaError_t free(void* pointer) {
    flush();
    memory_.remove(pointer);
    return cudaFree(pointer);
  }

  // Every call goes to r.stream, so the handle stays bound to that.
  cublasStatus_t cublas_set_stream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }

  cublasStatus_t gemm_strided_batched_ex(cublasHandle_t handle, cublasOperation_t op_a,
                                         cublasOperation_t op_b, int m, int n, int k,
                                         const void* alpha, const void* a, cudaDataType a_type,
                                         int lda, long long a_stride, const void* b,
                                         cudaDataType b_type, int ldb, long long b_stride,
                                         const void* beta, void* c, cudaDataType c_type, int ldc,
                                         long long c_stride, int batches,
                                         overlap::ComputeType compute, cublasGemmAlgo_t algorithm) {
    if (std::min({m, n, k, batches}) < 0) return CUBLAS_STATUS_INVALID_VALUE;
    const overlap::GemmCall call{handle,
                                 {n, m, batches, k},
                                 {(char*)a, a_type, lda, a_stride, op_a != CUBLAS_OP_N},
                                 {(char*)b, b_type, ldb, b_stride, op_b != CUBLAS_OP_N},
                                 {(char*)c, c_type, ldc, c_stride, false},
                                 overlap::Scalar::read(alpha, compute, c_type),
                                 overlap::Scalar::read(beta, compute, c_type),
                                 compute,
                                 algorithm};
    add_gemm(call, cuts_k_ ? 4 : 3, [stream = r_->stream](const auto& part) { part.run(stream); });
    return CUBLAS_STATUS_SUCCESS;
  }

  cublasStatus_t gemm_ex(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b,
                         int m, int n, int k, const void* alpha, const void* a, cudaDataType a_type,
                         int lda, const void* b, cudaDataType b_type, int ldb, const void* beta,
                         void* c, cudaDataType c_type, int ldc, overlap::ComputeType compute,
                         cublasGemmAlgo_t algorithm) {
    return gemm_strided_batched_ex(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type,
                                   ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algorithm);
  }

  // cublasSgemm, cublasDgemm and cublasHgemm, and their strided batches.
  template <typename T>
  cublasStatus_t gemm_strided_batched(cublasHandle_t handle, cublasOperation_t op_a,
                                      cublasOperation_t op_b, int m, int n, int k, const T* alpha,
                                      const T* a, int lda, long long a_stride, const T* b, int ldb,
                                      long long b_stride, const T* beta, T* c, int ldc,
                                      long long c_stride, int batches) {
    const auto type = cudaDataType(sizeof(T) == 4 ? 0 : sizeof(T) == 8 ? 1 : 2);
    const auto compute = cublasComputeType_t(sizeof(T) == 4 ? 68 : sizeof(T) == 8 ? 70 : 64);
    return gemm_strided_batched_ex(handle, op_a, op_b, m, n, k, alpha, a, type, lda, a_stride, b,
                                   type, ldb, b_stride, beta, c, type, ldc, c_stride, batches,
                                   compute, CUBLAS_GEMM_DEFAULT);
  }

  template <typename T>
  cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                      int n, int k, const T* alpha, const T* a, int lda, const T* b, int ldb,
                      const T* beta, T* c, int ldc) {
    return gemm_strided_batched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c,
                                ldc, 0, 1);
  }

  void cublas_gemm(Rank& r, const Operands& o, cudaStream_t = nullptr, int = 0) {
    add_gemm(call_of(r.cublas(), o), cuts_k_ ? 4 : 2,
             [stream = r.stream](const auto& part) { part.run(stream); });
  }

  // Needs cuco/plain_gemm.cuh.
  void plain_gemm(const Rank& r, const Operands& o, int = 0, cudaStream_t = nullptr) {
    add_gemm(call_of(nullptr, o), 1, [&r, o](const auto& part) {
      const auto* a = reinterpret_cast<const bf16*>(part.b.data);
      multiply_plainly(r, Operands{a, o.b, (bf16*)part.c.data, part.sizes[0], o.n, o.k}, part);
    });
  }

  ncclResult_t all_gather(int chunks, const void* send, void* recv, size_t count,
                          ncclDataType_t type, ncclComm_t comm, cudaStream_t) {
    return collective(chunks, count, type, comm, [&](auto& call, size_t bytes) {
      call.all_gather(send, call.rows(recv, bytes));
    });
  }

  ncclResult_t reduce_scatter(int chunks, const void* send, void* recv, size_t count,
                              ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
    return collective(chunks, count, type, comm, [&](auto& call, size_t bytes) {
      call.reduce_scatter(call.rows(send, bytes), (char*)recv, op, reducer(type), false);
    });
  }

  // With no chunks, every rank gets every term. That is quicker for a few values.
  ncclResult_t all_reduce(int chunks, const void* send, void* recv, size_t count,
                          ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
    if (kLowLatency && !chunks && op == ncclSum && r_) {
      const size_t bytes = detail::bytes_of(count, type);
      const OneShotSum sum = overlap::one_shot_sum(*r_, memory_, send, recv, bytes, type, comm);
      if (sum.bytes) return enqueue([&] { flush(), sum_ = sum; }), ncclSuccess;
      if (bytes > OneShotSum::kMostBytes) chunks = 1;  // the stage may not hold every rank's terms
    }
    return collective(chunks ? chunks : 1, count, type, comm, [&](auto& call, size_t bytes) {
      if (!chunks) return call.all_reduce_at_once(send, (char*)recv, bytes, op, reducer(type));
      call.all_reduce(send, recv, bytes, op, reducer(type));
    });
  }

  ncclResult_t reduce(int chunks, const void* send, void* recv, size_t count, ncclDataType_t type,
                      ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t) {
    return collective(chunks, count, type, comm, [&](auto& call, size_t bytes) {
      const overlap::Slices results = call.shares(recv, bytes);
      char* const own = call.rank() == root ? results.at(root) : call.stage(results.pitch);
      call.reduce_scatter(call.shares(send, bytes), own, op, reducer(type), false);
      call.with_root(root, true, own, results);
    });
  }

  // With no chunks, node-mates bundle their slices, and a rank makes one put for each other node.
  ncclResult_t all_to_all(int chunks, const void* send, void* recv, size_t count,
                          ncclDataType_t type, ncclComm_t comm, cudaStream_t) {
    if (count && send == recv) throw std::invalid_argument("as in NCCL, no all-to-all is in place");
    return collective(chunks ? chunks : 1, count, type, comm, [&](auto& call, size_t bytes) {
      const overlap::Slices from = call.rows(send, bytes), to = call.rows(recv, bytes);
      chunks ? call.all_to_all(from, to) : call.all_to_all_in_bundles(from, to);
    });
  }

  ncclResult_t gather(int chunks, const void* send, void* recv, size_t count, ncclDataType_t type,
                      int root, ncclComm_t comm, cudaStream_t) {
    return collective(chunks, count, type, comm, [&](auto& call, size_t bytes) {
      call.with_root(root, true, send, call.rows(recv, bytes));
    });
  }

  ncclResult_t scatter(int chunks, const void* send, void* recv, size_t count, ncclDataType_t type,
                       int root, ncclComm_t comm, cudaStream_t) {
    return collective(chunks, count, type, comm, [&](auto& call, size_t bytes) {
      call.with_root(root, false, recv, call.rows(send, bytes));
    });
  }

  // With no chunks, the root sends to every rank itself. No rank then waits to pass anything on,
  // and where the ranks take turns as the root, no link carries more.
  ncclResult_t broadcast(int chunks, const void* send, void* recv, size_t count,
                         ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t) {
    return collective(chunks ? chunks : 1, count, type, comm, [&](auto& call, size_t bytes) {
      call.broadcast(send, recv, bytes, root, !chunks);
    });
  }

  ncclResult_t bcast(int chunks, void* buffer, size_t count, ncclDataType_t type, int root,
                     ncclComm_t comm, cudaStream_t stream) {
    return broadcast(chunks, buffer, buffer, count, type, root, comm, stream);
  }

  // All sends and receives of a step take the same `chunks`.
  ncclResult_t send(int chunks, const void* buffer, size_t count, ncclDataType_t type, int peer,
                    ncclComm_t comm, cudaStream_t) {
    return message(chunks, true, buffer, count, type, peer, comm);
  }

  ncclResult_t recv(int chunks, void* buffer, size_t count, ncclDataType_t type, int peer,
                    ncclComm_t comm, cudaStream_t) {
    return message(chunks, false, buffer, count, type, peer, comm);
  }

  ncclResult_t group_start() {
    ++groups_;
    return ncclSuccess;
  }

  ncclResult_t group_end() {
    if (groups_ == 0) return ncclInvalidUsage;
    if (--groups_ || (group_.empty() && by_host_.empty())) return ncclSuccess;
    return collective(group_chunks_, 1, ncclInt8, r_->comm, [&](auto& call, size_t) {
      if (by_host_.empty()) return call.phase(std::exchange(group_, {}));
      flush();  // NCCL's calls block, and no plan knows them
      by_host_.issue(*r_, r_->stream, [&] { call.phase(std::exchange(group_, {})), flush(); });
    });
  }

 private:
  static constexpr size_t kMostOps = 96;  // in one plan
  static constexpr bool kFuses = (overlap::kIsFuse<Types> || ...);
  static constexpr bool kLowLatency = (std::is_same_v<Types, LowLatency> || ...);

  // A sum waits for the next call, which may be a kernel that does it.
  void issue_sum() {
    if constexpr (kLowLatency) {
      if (sum_.bytes) overlap::launch_alone(std::exchange(sum_, {}), *r_);
    }
  }

  bool is_on_device(const void* to, const void* from, cudaMemcpyKind kind) const {
    return kind == cudaMemcpyDeviceToDevice ||
           (memory_.allocation_of(to) && memory_.allocation_of(from));
  }

  void fork(int streams) {
    for (int i = 0; i < streams; ++i) r_->order(r_->stream, r_->side_stream(i));
  }
  void join(int streams) {
    for (int i = 0; i < streams; ++i) r_->order(r_->side_stream(i), r_->stream);
  }

  // A call from within in_order() is issued at once, since its neighbours are.
  template <typename Add>
  void enqueue(Add add) {
    if (!r_) throw std::logic_error("a schedule was used before open()");
    issue_sum();
    if (direct_) join(direct_streams_);
    add();
    if (direct_ || queue_.ops.size() > kMostOps || queue_.orders > 4 * kMostOps) flush();
    if (direct_) fork(direct_streams_);
  }

  template <typename Add>
  ncclResult_t collective(int chunks, size_t count, ncclDataType_t type, ncclComm_t comm, Add add) {
    enqueue([&] {
      overlap::Collective<D> call(*r_, queue_, memory_, comm, chunks, type);
      if (count) add(call, detail::bytes_of(count, type));
    });
    return ncclSuccess;
  }

  ncclResult_t message(int chunks, bool sends, const void* buffer, size_t count,
                       ncclDataType_t type, int peer, ncclComm_t comm) {
    group_start();
    group_chunks_ = chunks;
    const overlap::Collective<D> call(*r_, queue_, memory_, comm, chunks, type);
    const overlap::Transfer end = call.transfer(sends, peer, buffer, detail::bytes_of(count, type));
    if (!by_host_.take(*r_, end.peer, {sends, buffer, count, type, peer, comm})) {
      group_.push_back(end);
    }
    return group_end();
  }

  typename overlap::Collective<D>::Reduce reducer(ncclDataType_t type) const {
    typename overlap::Collective<D>::Reduce found;
    detail::with_type(type, [&](auto* value) {
      using T = std::remove_pointer_t<decltype(value)>;
      if constexpr ((std::is_same_v<T, Types> || ...)) {
        found = [r = r_](const overlap::Reduction& sum, size_t grain) {
          return overlap::reduce_op<T>(sum, grain, r->sm_count);
        };
      }
    });
    if (!found) throw std::invalid_argument("a reduction's type is not among Schedule's arguments");
    return found;
  }

  static overlap::GemmCall call_of(cublasHandle_t handle, const Operands& o) {
    return {handle,
            {o.m, o.n, 1, o.k},
            {(char*)o.b, CUDA_R_16BF, o.k, 0, true},
            {(char*)o.a, CUDA_R_16BF, o.k, 0, false},
            {(char*)o.c, CUDA_R_16BF, o.n, 0, false},
            overlap::Scalar::one(CUBLAS_COMPUTE_32F),
            {},
            CUBLAS_COMPUTE_32F,
            CUBLAS_GEMM_DEFAULT};
  }

  template <typename T, Weights W>
  void try_tiles(overlap::Op& op, const overlap::GemmCall& call, Fuse<T, W>* kind) const {
    if (!op.tiled && !op.axes.empty())
      op.tiled = call.as_tiled(Fuse<T, W>(), *r_, executor_.wire());
  }
  void try_tiles(overlap::Op&, const overlap::GemmCall&, void*) const {}

  template <typename Run>
  void add_gemm(const overlap::GemmCall& call, int cuts, Run run) {
    if (!call.sizes[call.kM] || !call.sizes[call.kN] || !call.sizes[call.kBatch]) return;
    enqueue([&] {
      overlap::Op op = call.as_op(cuts, r_->sm_count, run);
      if (cut_ == Cut::both) (try_tiles(op, call, static_cast<Types*>(nullptr)), ...);
      queue_.add(std::move(op));
    });
  }

  Cut cut_;
  bool cuts_k_;
  overlap::Executor<D, kFuses> executor_;
  Rank* r_ = nullptr;
  overlap::MemoryMap memory_;
  overlap::Queue queue_;
  OneShotSum sum_;  // it comes before all that is queued
  std::vector<overlap::Transfer> group_;  // the sends and receives of the open group
  detail::HostMessages<D> by_host_;  // but for these
  std::vector<int> messages_;  // how many the step has had, by peer and direction
  int groups_ = 0, group_chunks_ = 1;
  int direct_ = 0, direct_streams_ = 0;
};

}  // namespace cuco
