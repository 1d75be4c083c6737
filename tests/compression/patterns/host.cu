#include <cuco/step.cuh>

extern "C" void cuco_step(cuco::Rank& r) {
  const size_t count = r.dim("skew") + r.dim("rows") * r.dim("pitch");
  cudaMemcpyAsync(r.buffer<char>("y"), r.buffer<char>("x"), count * (r.dim("type") == 2 ? 4 : 2),
                  cudaMemcpyDeviceToDevice, r.stream);
}
