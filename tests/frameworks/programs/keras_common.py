"""What the Keras programs share. Each prints a line of JSON for everything that it does."""

import json
import os
import sys

import keras
import numpy as np

from adaptive_gpu_allocator.tensorflow import TFModel

INPUTS = np.random.default_rng(0).normal(size=(40, 4)).astype("float32")
TARGETS = INPUTS.sum(axis=1, keepdims=True)


def report(what, value):
    """Waits for the test's word at the point that PAUSE_AT names, and whenever it has a GPU."""
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    print(json.dumps({"what": what, "value": value, "gpus": gpus}), flush=True)
    if gpus or what == os.environ.get("PAUSE_AT"):
        sys.stdin.readline()


def new_layers():
    layers = keras.layers
    return [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(1)]


def subclassed(base=TFModel):
    """A model that has no variables until it is first called."""

    class Network(base):
        def __init__(self):
            super().__init__()
            self.stack = new_layers()

        def call(self, values, training=False):
            for layer in self.stack:
                values = layer(values, training=training)
            return values

    return Network()


def functional(kind=TFModel):
    values = inputs = keras.Input((4,))
    for layer in new_layers():
        values = layer(values)
    return kind(inputs, values)


def decaying_adam():
    return keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.05, 3, 0.7))
