"""One noise scenario of the paper, audited by the same tasks as a user's dataset."""

import numpy as np
from prefect import flow
from prefect.artifacts import create_table_artifact

from misift.config import AuditConfig, EncoderConfig
from misift.flows.auditing import audit_dataset
from misift.flows.encoding import Embedder, build_encoder
from misift.flows.features import extract_features
from misift.flows.paper import run_stage
from misift.orchestration.eviction import use_cache
from misift.paper.evaluation import apply_noise, build_accuracy_curves, build_selections, compute_metrics
from misift.paper.params import Params
from misift.paper.results import DATASET
from misift.system.files import read_json
from misift.tasks.experiment import ACCURACY_FILE, NOISE_FILE, evaluate_selections, inject_noise, write_scenario_result


@flow(name="misift-experiment", flow_run_name="{name}", persist_result=False)
@use_cache()
def experiment(params: Params, name: str) -> None:
    clean_data = dict(np.load(DATASET))
    scenario = params.scenarios[name].model_dump(exclude_none=True)
    noise = inject_noise(clean_data["x_train"], clean_data["y_train"], scenario, params.seed)
    dataset, data, is_altered = apply_noise(clean_data, noise.directory / NOISE_FILE)

    # The audit sees the noisy images and labels, and nothing else.
    config = AuditConfig(k=params.score.k, seed=params.seed)
    encoder_directory = build_encoder(dataset, EncoderConfig(encoder="vae", latent=params.vae.latent, seed=params.seed))
    assert encoder_directory
    features = extract_features(dataset, Embedder(encoder_directory), config)
    table = audit_dataset(dataset, features, config).table

    is_changed = is_altered | (data["y_train"] != clean_data["y_train"])
    selections = build_selections(table, is_changed, params.classifier, params.seed)
    evaluated = evaluate_selections(data, selections, params.classifier.c)
    accuracy = build_accuracy_curves(read_json(evaluated.directory / ACCURACY_FILE), params.classifier)
    metrics = compute_metrics(table, clean_data["y_train"], data["y_train"], is_altered, accuracy)
    artifacts = {NOISE_FILE: noise.directory / NOISE_FILE, "vae.safetensors": encoder_directory / "model.safetensors"}
    scores = table.assign(changed=is_changed)
    write_scenario_result(name, artifacts, features.embeddings.values, scores, metrics, accuracy)
    records = accuracy.reset_index().to_dict("records")
    create_table_artifact(records, key="misift-accuracy", description=f"{name}: {metrics}")
    print(f"{name}: mean score {metrics['mean_mi']:.3f}; kept {table['keep'].sum():,} of {len(table):,}")


if __name__ == "__main__":
    run_stage(experiment)
