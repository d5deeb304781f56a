"""Job modules for the workloads that only ours runs. Each also offers the common job, to warm up on."""
