"""What every other part rests on: which tensors stand in, and what each thread is doing."""
