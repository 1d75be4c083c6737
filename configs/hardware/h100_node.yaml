# One GPU of a node of eight H100 SXM 80 GB, such as a DGX H100: NVSwitch joins them, and each has a
# NIC of its own, at topology.link_gbps (400 in a DGX). From public figures; nothing was measured on
# such a node. It differs from h100_whole.yaml only in the lines that have a comment.
name: H100 of an 8-GPU node
sm_count: 132
threads_per_sm: 2048
blocks_per_sm: 32
shared_kib_per_sm: 228
clock_ghz: 1.75

sm_tensor_tflops: 5.6
sm_scalar_tflops: 0.25
sm_feed_gbytes: 80
sm_memory_gbytes: 40
sm_peer_gbytes: 22

memory_gib: 80
memory_gbytes: 3000
node_gbytes: 370  # NVLink 4: what stores reach of its peak of 450 each way
launch_us: 3
graph_launch_us: 1.5
proxy_us: 5
link_latency_us: 18
blas_idle_sms: 0

collective_blocks: 24  # NCCL takes more channels to fill NVLink
collective_us: 15
collective_node_gbytes: 360  # the bus bandwidth of a large all-gather
collective_link_share: 0.96
