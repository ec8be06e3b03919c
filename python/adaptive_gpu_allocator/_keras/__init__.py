"""Restart mode for Keras 3, behind `adaptive_gpu_allocator.tensorflow`."""
