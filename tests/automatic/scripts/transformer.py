"""A language model with tied weights, a cached mask and a checkpointed block."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.embedding.weight
        self.mask = None

    def forward(self, tokens):
        if self.mask is None:
            self.mask = nn.Transformer.generate_square_subsequent_mask(5, device=tokens.device)
        hidden = checkpoint(self.block, self.embedding(tokens), self.mask, use_reentrant=False)
        return self.head(hidden)


torch.manual_seed(0)
model = Model().to("cuda:0")
optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
text = torch.randint(11, (4, 2, 6)).to("cuda:0")

for tokens in text:
    logits = model(tokens[:, :-1])
    loss = nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print("loss", loss.item())
assert model.head.weight is model.embedding.weight
