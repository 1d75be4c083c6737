// Logs each cublasLtMatmul with what its descriptors hold then, so it does not matter where they
// were made. frontend/cuda/lt_matmul.py reads the arguments in this order.
#pragma once

#include_next <cublasLt.h>

static cublasStatus_t cuco::sim::lt::submit(const Call& call, Refusal refusal,
                                            cudaStream_t stream) {
  if (refusal.status)
    program::refuse(std::string("cublasLtMatmul refuses its arguments: ") + refusal.why);
  program::Work work{"cublasLtMatmul", stream};
  const auto note = [&](auto... each) { ((work.arguments += program::describe(each)), ...); };
  note(call.compute, call.scale_type, call.alpha, call.beta, call.a, call.b, call.c, call.d);
  note(call.op_a, call.op_b, call.epilogue, call.bias, call.bias_type, call.a_scale, call.b_scale,
       call.d_scale, call.fast_accum, call.sms, call.names_bias_type);
  program::submit(work, [call](cudaStream_t queue) { enqueue(call, queue); });
  return CUBLAS_STATUS_SUCCESS;
}
