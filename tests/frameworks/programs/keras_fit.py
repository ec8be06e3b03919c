"""Three calls of fit() on two models. With the argument `plain`, they are Keras's own."""

import json
import sys
import zipfile
from pathlib import Path

import keras
import tensorflow as tf
from keras_common import INPUTS, TARGETS, decaying_adam, functional, report, subclassed

from adaptive_gpu_allocator.tensorflow import TFModel

Model = keras.Model if sys.argv[1:] == ["plain"] else TFModel


class Reporter(keras.callbacks.Callback):
    def __init__(self, name):
        super().__init__()
        self.name, self.epoch, self.batches = name, None, 0

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs=None):
        self.batches += 1
        report(f"{self.name} batch {self.epoch}.{batch}", [logs["loss"], self.batches])

    def on_epoch_end(self, epoch, logs=None):
        report(f"{self.name} epoch {epoch}", [logs, self.model.history.history])


class FunctionalSubclass(Model):
    def __init__(self, inputs, outputs):
        super().__init__(inputs=inputs, outputs=outputs)


keras.utils.set_random_seed(1)
functional(FunctionalSubclass)  # must not turn the other subclasses into functional ones

teacher = functional(Model)
teacher.compile(decaying_adam(), "mse")
stopper = keras.callbacks.EarlyStopping(
    "loss", min_delta=100, patience=1, restore_best_weights=True
)
history = teacher.fit(INPUTS, TARGETS, 10, 9, 0, [Reporter("teacher"), stopper])
report("result of teacher", [history.epoch, history.history, stopper.stopped_epoch])

student = subclassed(Model)
student.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
lessons = tf.data.Dataset.from_tensor_slices((INPUTS, teacher(INPUTS))).shuffle(40).batch(10)
callbacks = [
    keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.8),
    keras.callbacks.EarlyStopping(min_delta=100, patience=3),
    keras.callbacks.CSVLogger("log.csv"),
    Reporter("student"),
]
history = student.fit(
    lessons, epochs=9, verbose=0, callbacks=callbacks, validation_data=(INPUTS, TARGETS)
)
report("result of student", [history.epoch, history.history, history is student.history])
report("result in the log", Path("log.csv").read_text())

history = teacher.fit(
    INPUTS, TARGETS, 10, epochs=4, initial_epoch=2, verbose=0, callbacks=[Reporter("again")]
)
report("result of teacher again", [history.epoch, history.history])

teacher.save("teacher.keras")
config = json.loads(zipfile.ZipFile("teacher.keras").read("config.json"))
loaded = keras.saving.load_model("teacher.keras")
report("result saved", [config["module"], config["class_name"], loaded(INPUTS).numpy().tolist()])
