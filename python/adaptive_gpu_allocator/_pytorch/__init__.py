"""The workings of adaptive_gpu_allocator.pytorch."""
