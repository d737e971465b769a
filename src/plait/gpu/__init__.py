"""One more schedule and target of the loop IR: kernels for NVIDIA GPUs, and a native plan that launches them."""
