"""Scenarios with Ray Tune, on a node with one simulated GPU of 8G."""

import contextlib
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import ray
import ray_driver
from ray import tune
from ray_driver import GIB, allocate, await_end, gpu_taken

from adaptive_gpu_allocator.ray import with_adaptive_gpu

RATES = [number / 100 for number in range(1, 11)]
GREEDY = RATES[6]


class History(tune.Callback):
    """When Tune retries a trial, it may replace result.json with an older copy."""

    def __init__(self):
        self.results = []

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self.results.append(result)

    def of(self, metric):
        return [result[metric] for result in self.results]


def fit(trainable, space, tune_config=None, **settings):
    run_config = tune.RunConfig(verbose=0, **settings)
    tuner = tune.Tuner(trainable, param_space=space, tune_config=tune_config, run_config=run_config)
    return tuner.fit()


def print_alone():
    import ray_tune

    losses = []
    tune.report = lambda metrics, checkpoint: losses[-1].append(metrics["loss"])
    for rate in RATES:
        losses.append([])
        ray_tune.train({"lr": rate})
    print(json.dumps(losses))


def watched(config):
    """The sample's trial, which also reports where it is."""
    import ray_tune
    import torch

    from adaptive_gpu_allocator.pytorch_automatic import get_raw_device

    def report_device(metrics, report=tune.report, **keywords):
        device = get_raw_device(torch.zeros(1, device="cuda")).type
        report({**metrics, "device": device}, **keywords)

    tune.report = report_device
    ray_tune.train(config)
    if config["lr"] == GREEDY:
        torch.empty(3 * GIB, dtype=torch.uint8, device="cuda")


def search():
    command = ["agarun", "--hold", sys.executable, __file__, "alone"]
    alone = dict(zip(RATES, json.loads(subprocess.check_output(command)), strict=True))
    holding = contextlib.ExitStack()

    class FreeTheGpu(tune.Callback):
        def on_trial_result(self, **_info):
            holding.close()

        def __reduce__(self):
            return tune.Callback, ()

    with holding:
        holding.enter_context(gpu_taken())
        trainable = with_adaptive_gpu(watched, gpus=0.25)
        results = fit(trainable, {"lr": tune.grid_search(RATES)}, callbacks=[FreeTheGpu()])

    assert sorted(result.config["lr"] for result in results) == RATES
    for result in results:
        pairs = list(zip(read_history(result, "loss"), alone[result.config["lr"]], strict=True))
        # The last digit depends on the number of threads, which Ray sets.
        assert all(math.isclose(*pair, rel_tol=1e-13) for pair in pairs), pairs
        assert Path(result.checkpoint.path, "model.pt").stat().st_size
    paths = [read_history(result, "device") for result in results]
    assert any(path[0] == "cpu" and path[-1] == "cuda" for path in paths), paths
    errors = {result.config["lr"]: str(result.error) for result in results if result.error}
    assert list(errors) == [GREEDY] and "OutOfMemoryError" in errors[GREEDY], errors
    await_end("watched")


def read_history(result, metric):
    lines = Path(result.path, "result.json").read_text().splitlines()
    return [json.loads(line)[metric] for line in lines]


def function_resumes():
    def count(config, step):
        allocate(GIB)
        checkpoint = tune.get_checkpoint()
        number = int(Path(checkpoint.path, "number").read_text()) if checkpoint else 0
        while True:
            number += step
            print("counted", number)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "number").write_text(str(number))
                metrics = {"number": number, "id": tune.get_context().get_trial_id()}
                tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))
            if not checkpoint:
                raise ValueError("on the first try")

    trainable = with_adaptive_gpu(tune.with_parameters(count, step=10))
    [result] = fit(
        trainable,
        {},
        stop={"number": 30},
        failure_config=tune.FailureConfig(max_failures=1),
        log_to_file=True,
        sync_config=tune.SyncConfig(sync_artifacts=True),
        callbacks=[history := History()],
    )
    assert history.of("number") == [10, 20, 30], history.results
    assert result.metrics["id"] == result.metrics["trial_id"]
    assert "counted 10" in Path(result.path, "stdout").read_text()
    await_end("count")


def only_reports():
    def report(config):
        while True:
            tune.report({"has_tune": "ray.tune" in sys.modules})
            assert tune.get_checkpoint() is None

    [result] = fit(with_adaptive_gpu(report), {}, stop={"training_iteration": 2})
    assert read_history(result, "has_tune") == [False, True], read_history(result, "has_tune")


def class_resumes():
    class Count(tune.Trainable):
        def setup(self, config, step):
            allocate(GIB)
            self.number, self.by, self.is_restored = config["start"], step, False

        def step(self):
            if self.iteration == 1 and not self.is_restored:
                raise ValueError("on the first try")
            self.number += self.by
            return {"number": self.number, "id": self.trial_id}

        def save_checkpoint(self, folder):
            return {"number": self.number}

        def load_checkpoint(self, checkpoint):
            self.number, self.is_restored = checkpoint["number"], True

    [result] = fit(
        tune.with_parameters(with_adaptive_gpu(Count, mem=2 * GIB), step=10),
        {"start": 5},
        stop={"training_iteration": 3},
        failure_config=tune.FailureConfig(max_failures=1),
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
        callbacks=[history := History()],
    )
    assert history.of("number") == [15, 25, 35], history.results
    assert result.metrics["id"] == result.metrics["trial_id"]
    await_end("Count")


def class_is_reused():
    class Scale(tune.Trainable):
        def setup(self, config):
            self.job_id, self._trial_name = allocate(GIB), "its own"

        def step(self):
            value = self.config["factor"] * ray.get(self.config["data"])
            here = Path.cwd().name
            return {"value": value, "job": self.job_id, "here": here, "done": True}

        def reset_config(self, _config):
            return True

    results = fit(
        with_adaptive_gpu(Scale, gpus=0.5),
        {"factor": tune.grid_search([2, 3]), "data": ray.put(7)},
        tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1),
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
    )
    assert [result.metrics["value"] for result in results] == [14, 21]
    assert len({result.metrics["job"] for result in results}) == 1
    assert all(result.metrics["here"] == Path(result.path).name for result in results)
    await_end("Scale")


if __name__ == "__main__":
    if sys.argv[1] == "alone":
        print_alone()
    else:
        ray_driver.run(globals())
