"""Hugging Face's Trainer, with LoRA on a small GPT-2."""

import peft
import torch
import transformers

transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2)
config.update({"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})
lora = peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True)
model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (8, 8))]
arguments = transformers.TrainingArguments(
    "output",
    max_steps=4,
    per_device_train_batch_size=2,
    learning_rate=0.05,
    logging_steps=1,
    save_steps=2,
    disable_tqdm=True,
    report_to=[],
)
trainer = transformers.Trainer(model, arguments, train_dataset=data)
trainer.train()

assert model.device == torch.device("cuda:0")
print("loss", *(entry["loss"] for entry in trainer.state.log_history if "loss" in entry))
