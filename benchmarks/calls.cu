// One of NCCL's calls on `n` values, chosen by the dimension `call`.
// calls.py defines VALUE and TYPE.
#include <cuco/step.cuh>

extern "C" void cuco_step(cuco::Rank& r) {
  const size_t n = r.dim("n");
  const VALUE* x = r.buffer<VALUE>("x");
  VALUE* y = r.buffer<VALUE>("y");
  switch (r.dim("call")) {
    case 0:
      ncclAllReduce(x, y, n, TYPE, ncclSum, r.comm, r.stream);
      break;
    case 1:
      ncclAllGather(x, y, n, TYPE, r.comm, r.stream);
      break;
    case 2:
      ncclReduceScatter(x, y, n, TYPE, ncclSum, r.comm, r.stream);
      break;
    case 3:
      ncclAlltoAll(x, y, n, TYPE, r.comm, r.stream);
      break;
    case 4:
      ncclBroadcast(x, y, n, TYPE, 0, r.comm, r.stream);
      break;
    case 5:
      ncclReduce(x, y, n, TYPE, ncclSum, 0, r.comm, r.stream);
      break;
    default:
      ncclGroupStart();
      ncclSend(x, n, TYPE, (r.rank + 1) % r.world, r.comm, r.stream);
      ncclRecv(y, n, TYPE, (r.rank + r.world - 1) % r.world, r.comm, r.stream);
      ncclGroupEnd();
  }
}
