"""torch.cuda and torch.accelerator, which show one steady GPU."""
