//! Safe ports, queues and buffers on the system's DPDK.
