"""A GAN, whose discriminator steps while the generator's graph awaits backward()."""

import torch
from torch import nn

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4)).cuda()
discriminator = nn.Sequential(nn.Linear(4, 8), nn.LeakyReLU(), nn.Linear(8, 1)).cuda()
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=0.01)
discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), lr=0.01)
criterion = nn.BCEWithLogitsLoss()
label = torch.empty(6, 1, device="cuda")

for _ in range(4):
    discriminator.zero_grad()
    real_loss = criterion(discriminator(torch.randn(6, 4).cuda()), label.fill_(1))
    real_loss.backward()
    fake = generator(torch.randn(6, 3).cuda())
    fake_loss = criterion(discriminator(fake.detach()), label.fill_(0))
    fake_loss.backward()
    discriminator_optimizer.step()

    generator.zero_grad()
    generator_loss = criterion(discriminator(fake), label.fill_(1))
    generator_loss.backward()
    generator_optimizer.step()
    print("loss", (real_loss + fake_loss).item(), generator_loss.item())
