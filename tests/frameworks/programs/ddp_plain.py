"""An ordinary DDP program, which knows nothing of AGA."""

import os

import ranks
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
ranks.join_group()
model, optimizer = ranks.new_model()
wrapper = DistributedDataParallel(model.cuda(), device_ids=[rank])
for step in range(ranks.STEPS):
    ranks.take_step(wrapper, optimizer, ranks.inputs_of(rank, step).cuda())
ranks.report(places=[ranks.place_of(model)], error=ranks.error_of(model))
dist.destroy_process_group()
