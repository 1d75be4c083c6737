"""Which of CUDA's, cuBLAS's and NCCL's calls a schedule queues, and which it must wait for."""

import re

from cuco_ray.source import nccl

COLLECTIVES = nccl.METHODS
"""The methods that take a number of chunks, and then the call's own arguments."""

POINT_TO_POINT = ("ncclSend", "ncclRecv")

GEMMS = {
    "cublasGemmEx": "gemm_ex",
    "cublasGemmStridedBatchedEx": "gemm_strided_batched_ex",
    **{f"cublas{letter}gemm": "gemm" for letter in "SDH"},
    **{f"cublas{letter}gemmStridedBatched": "gemm_strided_batched" for letter in "SDH"},
    "cublas_gemm": "cublas_gemm",
    "plain_gemm": "plain_gemm",
}

SAME_ARGUMENTS = GEMMS | {
    nccl.GROUP_START: "group_start",
    nccl.GROUP_END: "group_end",
    "cudaMemcpyAsync": "memcpy_async",
    "cudaMemcpy2DAsync": "memcpy_2d_async",
    "cudaMemsetAsync": "memset_async",
    "cudaEventSynchronize": "event_synchronize",
    "cudaMalloc": "malloc",
    "cudaFree": "free",
    "cublasSetStream": "cublas_set_stream",
}

# With these, what the host sees would depend on when work is issued.
REFUSED = ("cudaEventQuery", "cudaStreamQuery", "CUBLAS_POINTER_MODE_DEVICE")

# Events order streams that a schedule has made one, so they may stay as they are.
_HARMLESS = re.compile(
    r"cuda(Get(LastError|Error\w+|Device\w*|SymbolAddress)|PeekAtLastError|DeviceGetAttribute"
    r"|Func\w+|Occupancy\w+|Event(Create\w*|Record|Destroy)|StreamWaitEvent)"
    r"|cublasGet(Stream|Status\w+)|nccl(Get\w+|CommCount|CommUserRank|Team\w+)"
    r"|cublasLt(Get|MatrixLayout|Matmul(Desc|Preference|Algo))\w+"
    r"|order|side_stream|(static|const|reinterpret)_cast|assert|printf|fprintf"
)
_LIBRARIES = re.compile(r"(cuda|cublas|cudnn|cufft|curand|cusparse|cusolver|nccl|cu)[A-Z]\w*")


def is_harmless(name: str) -> bool:
    return bool(_HARMLESS.fullmatch(name))


def may_use_the_gpu(name: str) -> bool:
    return bool(_LIBRARIES.fullmatch(name)) and not is_harmless(name)


def concerns_a_schedule(name: str) -> bool:
    return name in COLLECTIVES or name in SAME_ARGUMENTS or may_use_the_gpu(name)
