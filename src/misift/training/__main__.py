"""The DVC stage that trains the decision model: python -m misift.training PARAMS MODEL METRICS."""

import sys
from pathlib import Path

import numpy as np
import yaml
from joblib import Parallel, delayed
from safetensors.numpy import save_file

from misift.system.files import write_atomically, write_json
from misift.training.examples import simulate_examples
from misift.training.fitting import evaluate_network, fit_interval_shifts, fit_network

HELD_OUT_FRACTION = 0.1


def train_model(
    model_path: Path, metrics_path: Path, *, seed: int, dataset_count: int, member_count: int, epoch_count: int
) -> None:
    results = Parallel(n_jobs=-1)(delayed(simulate_examples)((seed, index)) for index in range(dataset_count))
    datasets = [examples for examples in results if examples and len(examples.weights)]
    held_out_count = round(HELD_OUT_FRACTION * len(datasets))
    held_out = datasets[:held_out_count]
    network = fit_network(datasets[held_out_count:], member_count=member_count, epoch_count=epoch_count, seed=seed)
    arrays = vars(network) | {"interval_shifts": fit_interval_shifts(network, held_out)}
    with write_atomically(model_path) as staging_path:
        save_file({name: values.astype(np.float16) for name, values in arrays.items()}, staging_path)
    metrics = evaluate_network(network, held_out)
    write_json(metrics_path, {name: round(value, 4) for name, value in metrics.items()})


if __name__ == "__main__":
    params_file, model_file, metrics_file = map(Path, sys.argv[1:])
    train_model(model_file, metrics_file, **yaml.safe_load(params_file.read_text()))
