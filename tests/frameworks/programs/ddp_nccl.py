"""Makes PyTorch's default process group, which has NCCL wherever a GPU is visible."""

import torch.distributed as dist

from adaptive_gpu_allocator.pytorch_ddp import PyTorchDDPAdaptiveGPUAllocator

dist.init_process_group()
PyTorchDDPAdaptiveGPUAllocator()
