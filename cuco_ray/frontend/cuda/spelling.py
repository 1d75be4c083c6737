"""From the types and symbols of the simulator's build back to CUDA's names, and to dtypes."""

import re

from cuco_ray.workload.dtypes import BY_CUDA_CODE, BY_NCCL_CODE, DTYPES

_COMPUTE = {64: "16F", 68: "32F", 69: "32F_PEDANTIC", 70: "64F", 74: "32F_FAST_16F"}
_COMPUTE |= {75: "32F_FAST_16BF", 77: "32F_FAST_TF32"}
_EPILOGUES = {1: "DEFAULT", 2: "RELU", 4: "BIAS", 6: "RELU_BIAS", 32: "GELU", 36: "GELU_BIAS"}
ENUMERATORS: dict[str, dict[int, str]] = {
    "bool": {0: "false", 1: "true"},
    "ncclDataType_t": {code: dtype.nccl[0] for code, dtype in BY_NCCL_CODE.items()},
    "ncclRedOp_t": dict(enumerate(["ncclSum", "ncclProd", "ncclMax", "ncclMin", "ncclAvg"])),
    "cudaMemcpyKind": {3: "cudaMemcpyDeviceToDevice"},
    "cudaDataType_t": {code: dtype.cuda for code, dtype in BY_CUDA_CODE.items()},
    "cublasOperation_t": {0: "CUBLAS_OP_N", 1: "CUBLAS_OP_T"},
    "cublasLtEpilogue_t": {code: f"CUBLASLT_EPILOGUE_{name}" for code, name in _EPILOGUES.items()},
    "cublasGemmAlgo_t": {-1: "CUBLAS_GEMM_DEFAULT", 99: "CUBLAS_GEMM_DEFAULT_TENSOR_OP"},
    "cublasComputeType_t": {code: f"CUBLAS_COMPUTE_{name}" for code, name in _COMPUTE.items()},
}
CPP_TYPES = {name: dtype.cpp for name, dtype in DTYPES.items()} | {"int32": "int"}
_INTEGERS = {"char": "int8", "signed char": "int8", "unsigned char": "uint8", "bool": "uint8"}
_INTEGERS |= {"short": "int16", "long": "int64", "long long": "int64", "unsigned int": "uint32"}
_INTEGERS |= {"unsigned short": "uint16", "unsigned long": "uint64", "unsigned long long": "uint64"}
_DTYPES = {name: dtype for dtype, name in CPP_TYPES.items()} | _INTEGERS
_DTYPES |= {"uint": "uint32", "uchar": "uint8", "ushort": "uint16", "__nv_bfloat1": "bfloat16"}
_FORMATS = ("f16", "bf16", "e4m3", "e5m2")
_NARROW = re.compile(r"cuco::sim::(\w+)<(?:\(cuco::sim::Format\)(\d)|cuco::sim::Format::(\w+)) ?>")


def cuda_name(spelt: str) -> str:
    def narrow(found: re.Match[str]) -> str:
        kind = found[3] or _FORMATS[int(found[2])]
        if found[1].startswith("Fp8"):
            return f"__nv_{found[1].lower()}_{kind}"
        return ("__half" if kind == "f16" else "__nv_bfloat16") + "2" * found[1].endswith("2")

    spelt = re.sub(r"(\(anonymous namespace\)|\{anonymous\})::", "", _NARROW.sub(narrow, spelt))
    spelt = re.sub(r"\b(long long|long|short) unsigned int\b", r"unsigned \1", spelt)
    return re.sub(r"\b(long|short) int\b", r"\1", spelt).replace(" >", ">")


def kernel_name(symbol: str) -> str:
    """`void ns::scale<float, 4>(float*)` is launched as `ns::scale<float, 4>`."""
    name, depth = cuda_name(symbol).removeprefix("void "), 0
    for at, character in enumerate(name):
        depth += (character == "<") - (character == ">")
        if character == "(" and depth == 0:
            return name[:at]
    return name


def pointee(spelt: str) -> str:
    return re.sub(r"\b(const|volatile|__restrict__)\b", "", cuda_name(spelt)).strip()[:-1].strip()


def dtype_of(element: str) -> str | None:
    """A vector has that of its parts."""
    return _DTYPES.get(element) or _DTYPES.get(re.sub(r"(?<=\w)[234]$|x[24](?=_e)", "", element))
