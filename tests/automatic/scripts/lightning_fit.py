"""Lightning's Trainer.fit()."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))

    def training_step(self, batch):
        assert batch.device == self.device == torch.device("cuda:0")
        loss = self.layers(batch).square().mean()
        self.log("loss", loss, on_epoch=True)
        print("loss", loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


lightning.seed_everything(0)
trainer = lightning.Trainer(max_epochs=2, logger=False, enable_progress_bar=False)
trainer.fit(Model(), DataLoader(torch.randn(8, 4), batch_size=4, shuffle=True))
print("loss", trainer.callback_metrics["loss_epoch"].item())
