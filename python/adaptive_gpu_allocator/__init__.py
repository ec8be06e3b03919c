"""AGA's Python API. `adaptive_gpu_allocator.pytorch` is the part that needs PyTorch."""
