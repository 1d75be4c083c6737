"""Writes a recorded cublasLtMatmul, as a call of a function that host.cu defines."""

from collections.abc import Callable

import numpy as np

from cuco_ray.frontend.cuda.program_run import Event
from cuco_ray.frontend.cuda.spelling import CPP_TYPES
from cuco_ray.workload.dtypes import BY_CUDA_CODE

NAME = "cublasLtMatmul"
IDENTIFIERS = ("lt_matmul", "lt_workspaces")  # which the step must not hide

# As native/program/include/cublasLt.h logs them.
_ARGUMENTS = (
    *("compute", "scale_type", "alpha", "beta", "A", "B", "C", "D"),
    *("TRANSA", "TRANSB", "EPILOGUE", "BIAS_POINTER", "BIAS_DATA_TYPE"),
    *("A_SCALE_POINTER", "B_SCALE_POINTER", "D_SCALE_POINTER", "FAST_ACCUM", "SM_COUNT_TARGET"),
    "names_bias_type",
)
_ATTRIBUTES = _ARGUMENTS[_ARGUMENTS.index("TRANSA") : -1]
_LAYOUT = ("pointer", "type", "rows", "columns", "leading dimension", "batches", "stride")
_CASTS = {"FAST_ACCUM": "int8_t", "SM_COUNT_TARGET": "int32_t"}  # each attribute has its own size

_DEFINITION = """\
// Column-major. In a batch, the matrices are `stride` elements apart.
struct LtMatrix {
  LtMatrix(const void* data, cudaDataType type, int64_t rows, int64_t cols, int64_t leading,
           int64_t batches = 1, int64_t stride = 0)
      : data(const_cast<void*>(data)), type(type), rows(rows), cols(cols), leading(leading),
        batches(batches), stride(stride) {}

  void* data;
  cudaDataType type;
  int64_t rows, cols, leading;
  int32_t batches;
  int64_t stride;
};

struct LtAttribute {
  template <typename T>
  LtAttribute(cublasLtMatmulDescAttributes_t which, T given) : which(which), bytes(sizeof given) {
    memcpy(&value, &given, sizeof given);
  }

  cublasLtMatmulDescAttributes_t which;
  size_t bytes;
  uint64_t value = 0;
};

constexpr uint64_t kLtWorkspaceBytes = 32 << 20;  // what NVIDIA recommends for Hopper
static void* lt_workspaces[%d];  // one for each stream that multiplies

static void lt_check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) {
    throw std::runtime_error(std::string("cuBLASLt: ") + cublasLtGetStatusString(status));
  }
}

// D = epilogue(alpha * A * B + beta * C), by the algorithm that cuBLASLt's heuristic puts first.
template <typename Scalar>
static void lt_matmul(cuco::Rank& r, cudaStream_t stream, void* workspace,
                      cublasComputeType_t compute, cudaDataType scale_type, Scalar alpha,
                      Scalar beta, LtMatrix a, LtMatrix b, LtMatrix c, LtMatrix d,
                      std::initializer_list<LtAttribute> attributes = {}) {
  cublasLtMatmulDesc_t matmul;
  lt_check(cublasLtMatmulDescCreate(&matmul, compute, scale_type));
  const int32_t sms = r.sm_count;
  lt_check(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, &sms,
                                          sizeof sms));
  for (const LtAttribute& each : attributes) {
    lt_check(cublasLtMatmulDescSetAttribute(matmul, each.which, &each.value, each.bytes));
  }

  cublasLtMatmulPreference_t preference;
  lt_check(cublasLtMatmulPreferenceCreate(&preference));
  lt_check(cublasLtMatmulPreferenceSetAttribute(
      preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kLtWorkspaceBytes, sizeof(uint64_t)));
  const auto describe = [&](const LtMatrix& of, cublasLtMatmulPreferenceAttributes_t aligned) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(of.data) | 256;
    const uint32_t alignment = address & ~(address - 1);
    lt_check(cublasLtMatmulPreferenceSetAttribute(preference, aligned, &alignment,
                                                  sizeof alignment));
    cublasLtMatrixLayout_t layout;
    lt_check(cublasLtMatrixLayoutCreate(&layout, of.type, of.rows, of.cols, of.leading));
    lt_check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                              &of.batches, sizeof of.batches));
    lt_check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                              &of.stride, sizeof of.stride));
    return layout;
  };
  const cublasLtMatrixLayout_t layouts[] = {
      describe(a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
      describe(b, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
      describe(c, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
      describe(d, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)};

  const auto handle = reinterpret_cast<cublasLtHandle_t>(r.cublas());  // cuBLAS's holds one
  cublasLtMatmulHeuristicResult_t best;
  int found = 0;
  lt_check(cublasLtMatmulAlgoGetHeuristic(handle, matmul, layouts[0], layouts[1], layouts[2],
                                          layouts[3], preference, 1, &best, &found));
  lt_check(found ? best.state : CUBLAS_STATUS_NOT_SUPPORTED);
  lt_check(cublasLtMatmul(handle, matmul, &alpha, a.data, layouts[0], b.data, layouts[1], &beta,
                          c.data, layouts[2], d.data, layouts[3], &best.algo, workspace,
                          kLtWorkspaceBytes, stream));

  for (cublasLtMatrixLayout_t layout : layouts) cublasLtMatrixLayoutDestroy(layout);
  cublasLtMatmulPreferenceDestroy(preference);
  cublasLtMatmulDescDestroy(matmul);
}

extern "C" void cuco_teardown(cuco::Rank&) {
  for (void* workspace : lt_workspaces) cudaFree(workspace);
}
"""
SETUP = (
    "  for (void*& workspace : lt_workspaces) {",
    "    if (cudaMalloc(&workspace, kLtWorkspaceBytes) != cudaSuccess) {",
    '      throw std::runtime_error("there is no room for cuBLASLt\'s workspace");',
    "    }",
    "  }",
)


def definition(workspaces: int) -> str:
    return _DEFINITION % workspaces


def call_text(
    event: Event,
    stream: str,
    workspace: int,
    spell: Callable[[Event, str], str],
    hole: Callable[[float, str, type], str],
) -> str:
    """A format string. `spell` writes an argument and `hole` a number, each given its name."""
    given = dict(zip(_ARGUMENTS, filter(None, event["arguments"]), strict=True))
    scalar = CPP_TYPES[BY_CUDA_CODE[given["scale_type"]["integer"]].name]
    head = ["r", stream, f"lt_workspaces[{workspace}]"]
    head += (spell(given[name], name) for name in ("compute", "scale_type"))
    for name in ("alpha", "beta"):
        dtype = np.float64 if scalar == "double" else np.float32
        head.append(f"{scalar}({hole(float.fromhex(given[name]['real']), name, dtype)})")
    lines = [", ".join(head)]
    for name in "ABCD":
        members = [*filter(None, given[name]["members"])]
        if [each["integer"] for each in members[-2:]] == [1, 0]:
            del members[-2:]
        parts = zip(members, _LAYOUT, strict=False)
        texts = ", ".join(spell(each, f"the {what} of {name}") for each, what in parts)
        lines.append("{{" + texts + "}}")
    attributes = []
    for name in (name for name in _ATTRIBUTES if _is_set(name, given)):
        if cast := _CASTS.get(name):
            value = f"{cast}({hole(given[name]['integer'], name, np.int64)})"
        else:
            value = spell(given[name], name)
        attributes.append("{{" + f"CUBLASLT_MATMUL_DESC_{name}, {value}" + "}}")
    lines += ["{{" + ",\n     ".join(attributes) + "}}"] if attributes else []
    return "lt_matmul(" + ",\n    ".join(lines) + ");"


def _is_set(name: str, given: dict[str, Event]) -> bool:
    """To something other than its default."""
    if name == "BIAS_DATA_TYPE":
        return bool(given["names_bias_type"]["integer"])
    return "null" not in given[name] and given[name].get("integer") != int(name == "EPILOGUE")
