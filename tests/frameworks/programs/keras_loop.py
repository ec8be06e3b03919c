"""Two training loops: one that resumes by batch, then one that knows only start_epoch."""

import keras
import numpy as np
import tensorflow as tf
from keras_common import INPUTS, TARGETS, decaying_adam, report, subclassed

from adaptive_gpu_allocator.tensorflow import TensorflowAdaptiveGPUAllocator

BATCHES = np.arange(len(INPUTS)).reshape(4, -1)


class Noise:
    """A scheduler with state of its own."""

    scale = 1.0

    def draw(self):
        self.scale *= 0.9
        return self.scale * np.random.normal()


def take_step(model, optimizer, rows, noise):
    with tf.GradientTape() as tape:
        errors = model(INPUTS[rows] + noise.draw(), training=True) - TARGETS[rows]
        loss = tf.reduce_mean(tf.square(errors))
    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
    return float(loss)


def by_batch(model, optimizer, noise):
    allocator = TensorflowAdaptiveGPUAllocator(model, optimizer, noise)
    for epoch in range(allocator.start_epoch, 9):
        first = allocator.start_batch if epoch == allocator.start_epoch else 0
        for batch in range(first, len(BATCHES)):
            allocator.on_device_begin()
            report(f"first {epoch}.{batch}", take_step(model, optimizer, BATCHES[batch], noise))
            allocator.update_state_dict(epoch, batch + 1, completed=batch + 1 == len(BATCHES))
            allocator.on_device_end()
        if epoch == 1:  # stops early
            break
    allocator.finalize()


def by_epoch(model, optimizer, noise):
    allocator = TensorflowAdaptiveGPUAllocator(model, optimizer, noise, "any")
    for epoch in range(allocator.start_epoch, 3):
        for batch, rows in enumerate(BATCHES):
            allocator.on_device_begin()
            report(f"second {epoch}.{batch}", take_step(model, optimizer, rows, noise))
            allocator.on_device_end()
            allocator.update_state_dict(epoch, batch + 1, False)
        allocator.update_state_dict(epoch, len(BATCHES), True)
    allocator.finalize()


keras.utils.set_random_seed(1)
for train in (by_batch, by_epoch):
    network = subclassed(keras.Model)
    train(network, decaying_adam(), Noise())
    report(f"result {train.__name__}", network(INPUTS).numpy().tolist())
