"""The element types of buffers, and what C++, PyTorch, NCCL and cuBLAS call each."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class DType:
    name: str  # in workload.yaml
    bytes: int
    cpp: str
    nccl: tuple[str, ...] = ()  # its ncclDataType_t, and any other name for that value
    nccl_code: int | None = None
    cuda: str = ""  # its cudaDataType_t, if GEMMs may have it
    cuda_code: int | None = None
    aliases: tuple[str, ...] = ()  # which workload.yaml accepts too

    @property
    def torch(self) -> str:
        """NumPy and ml_dtypes have the same name for it."""
        return "float8_e4m3fn" if self.name == "float8_e4m3" else self.name

    @property
    def numpy(self) -> np.dtype:
        if hasattr(np, self.torch):
            return np.dtype(self.torch)
        import ml_dtypes  # it takes a second, which every actor and every new runner would pay

        found: np.dtype = np.dtype(getattr(ml_dtypes, self.torch))
        return found


# fmt: off
_ALL = (
    DType("float64", 8, "double", ("ncclDouble", "ncclFloat64"), 8, "CUDA_R_64F", 1,
          aliases=("fp64", "f64", "double")),
    DType("float32", 4, "float", ("ncclFloat", "ncclFloat32"), 7, "CUDA_R_32F", 0,
          aliases=("fp32", "f32", "float")),
    DType("float16", 2, "__half", ("ncclHalf", "ncclFloat16"), 6, "CUDA_R_16F", 2,
          aliases=("fp16", "f16", "half")),
    DType("bfloat16", 2, "__nv_bfloat16", ("ncclBfloat16",), 9, "CUDA_R_16BF", 14,
          aliases=("bf16",)),
    DType("float8_e4m3", 1, "__nv_fp8_e4m3", ("ncclFloat8e4m3",), 10, "CUDA_R_8F_E4M3", 28,
          aliases=("e4m3", "fp8_e4m3", "float8_e4m3fn")),
    DType("float8_e5m2", 1, "__nv_fp8_e5m2", ("ncclFloat8e5m2",), 11, "CUDA_R_8F_E5M2", 29,
          aliases=("e5m2", "fp8_e5m2")),
    DType("int8", 1, "int8_t", ("ncclInt8", "ncclChar"), 0),
    DType("int16", 2, "int16_t"),
    DType("int32", 4, "int32_t", ("ncclInt32", "ncclInt"), 2, aliases=("int",)),
    DType("int64", 8, "int64_t", ("ncclInt64",), 4),
    DType("uint8", 1, "uint8_t", ("ncclUint8",), 1),
    DType("uint16", 2, "uint16_t"),
    DType("uint32", 4, "uint32_t", ("ncclUint32",), 3),
    DType("uint64", 8, "uint64_t", ("ncclUint64",), 5),
)
# fmt: on

DTYPES = {dtype.name: dtype for dtype in _ALL}
ITEM_BYTES = {dtype.name: dtype.bytes for dtype in _ALL}
BY_NCCL_CODE = {dtype.nccl_code: dtype for dtype in _ALL if dtype.nccl_code is not None}
BY_CUDA_CODE = {dtype.cuda_code: dtype for dtype in _ALL if dtype.cuda_code is not None}
