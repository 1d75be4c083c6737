# One rank of `topology.kind=shared` with two ranks on an H200. It is h100.yaml with more and
# quicker memory.
name: H200
sm_count: 64
threads_per_sm: 2048
blocks_per_sm: 32
shared_kib_per_sm: 228
clock_ghz: 1.75

# One SM. Rates are TFLOP/s and GB/s.
sm_tensor_tflops: 6.15  # dense bf16, as cuBLAS sustains it
sm_scalar_tflops: 0.25  # float32 on the CUDA cores
sm_feed_gbytes: 80  # from L2 into a GEMM's shared memory: it starves small tiles
sm_memory_gbytes: 40  # loads and stores on its own GPU
sm_peer_gbytes: 22  # and on a node-mate

# The rank. Its wire between nodes is topology.link_gbps.
memory_gib: 140
memory_gbytes: 2000  # h100's, times the data sheets' 4.8 over 3.35 TB/s
node_gbytes: 400  # to its node-mates
launch_us: 3  # from one kernel's end to the next one's start
graph_launch_us: 1.5  # the same within a CUDA graph: an estimate. If left out, it is launch_us
proxy_us: 5  # for each GIN put or signal, one after another
link_latency_us: 18
blas_idle_sms: 4  # cuBLAS's clusters leave these unused

# NCCL's host collectives.
collective_blocks: 8
collective_us: 15
collective_node_gbytes: 350
collective_link_share: 0.96  # of the wire's rate
