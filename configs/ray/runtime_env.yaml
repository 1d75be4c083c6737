# For a cluster whose nodes have cuco-ray's dependencies, as those of cluster.yaml do. In a clone:
#
#   ray job submit --runtime-env configs/ray/runtime_env.yaml -- python -m cuco_ray run gemm_allgather
#
# Never add an API key here: Ray stores this, and hands it to every actor. Use llm.api_key_file.
working_dir: .

# Ray refuses a large upload, so only sources are sent: the package and any workload of yours,
# but no results, whatever their folder is called. Add a line for any other file that you need.
excludes:
  - "*.[A-Za-z]*"
  - "!*.py"
  - "!*.cu"
  - "!*.cuh"
  - "!*.cc"
  - "!*.cpp"
  - "!*.h"
  - "!*.hh"
  - "!*.hpp"
  - "!*.inc"
  - "!*.inl"
  - "!*.a"
  - "!*.o"
  - "!*.so"
  - "!*.so.*"
  - "!*.yaml"
  - "!*.md"
  - "!*.jinja"
  - "!/cuco_ray/**"
  - "__pycache__"
  - "/runs"
  - "/results"
  - "/tests"
