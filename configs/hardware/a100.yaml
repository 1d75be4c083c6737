# A whole A100 SXM 80 GB. Its rates are estimates, scaled from h100.yaml by the two GPUs' nominal
# ones; nothing here was measured. h100.yaml says what each key means.
name: A100
sm_count: 108
threads_per_sm: 2048
blocks_per_sm: 32
shared_kib_per_sm: 164
clock_ghz: 1.41

sm_tensor_tflops: 2.4
sm_scalar_tflops: 0.11
sm_feed_gbytes: 40
sm_memory_gbytes: 28
sm_peer_gbytes: 15

memory_gib: 80
memory_gbytes: 1700
node_gbytes: 260
launch_us: 3
graph_launch_us: 1.5
proxy_us: 5
link_latency_us: 18
blas_idle_sms: 0

collective_blocks: 8
collective_us: 15
collective_node_gbytes: 230
collective_link_share: 0.96
