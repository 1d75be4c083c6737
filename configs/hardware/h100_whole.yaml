# A whole H100 SXM 80 GB, from public figures: NVIDIA's data sheet, and the shares of its peaks that
# cuBLAS and NCCL are commonly reported to reach. Nothing here was measured on a whole GPU.
# h100.yaml says what each key means, and gives the rates and delays that have no comment here.
name: whole H100
sm_count: 132
threads_per_sm: 2048
blocks_per_sm: 32
shared_kib_per_sm: 228
clock_ghz: 1.75

sm_tensor_tflops: 5.6  # 740 in all, of a peak of 989: with every SM busy, power limits the clock
sm_scalar_tflops: 0.25
sm_feed_gbytes: 80
sm_memory_gbytes: 40
sm_peer_gbytes: 22

memory_gib: 80
memory_gbytes: 3000  # of a peak of 3,350
node_gbytes: 55  # with no NVSwitch: PCIe 5.0 x16, of a peak of 64 each way
launch_us: 3
graph_launch_us: 1.5
proxy_us: 5
link_latency_us: 18
blas_idle_sms: 0

collective_blocks: 8
collective_us: 15
collective_node_gbytes: 50
collective_link_share: 0.96
