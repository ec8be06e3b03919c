"""An LSTM on packed sequences, which carries its state from step to step."""

import torch
from torch import nn
from torch.nn.utils import rnn

torch.manual_seed(0)
torch.backends.cudnn.allow_tf32 = False
lstm = nn.LSTM(4, 6, num_layers=2).cuda()
optimizer = torch.optim.RMSprop(lstm.parameters(), lr=0.001)
state = None

for _ in range(4):
    packed = rnn.pack_padded_sequence(torch.randn(5, 3, 4).cuda(), [3, 5, 2], enforce_sorted=False)
    output, state = lstm(packed, state)
    state = tuple(each.detach() for each in state)
    output, lengths = rnn.pad_packed_sequence(output)
    loss = (output - 1).square().sum() / sum(lengths.tolist())
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(lstm.parameters(), 0.5)
    optimizer.step()
    print("loss", loss.item())
