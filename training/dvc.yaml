# The stage lists all code that it imports. tests/paper/test_pipeline.py checks the list against the import graph.
stages:
  train_decision_model:
    wdir: ..
    cmd: python -m misift.training training/params.yaml src/misift/scoring/decision.safetensors training/metrics.json
    params:
      - training/params.yaml:
    deps:
      - src/misift/__init__.py
      - src/misift/errors.py
      - src/misift/schema/__init__.py
      - src/misift/schema/embeddings.py
      - src/misift/schema/labels.py
      - src/misift/scoring/__init__.py
      - src/misift/scoring/analysis.py
      - src/misift/scoring/candidates.py
      - src/misift/scoring/constants.py
      - src/misift/scoring/ensemble.py
      - src/misift/scoring/estimators/__init__.py
      - src/misift/scoring/estimators/base.py
      - src/misift/scoring/estimators/class_means.py
      - src/misift/scoring/estimators/external.py
      - src/misift/scoring/estimators/intercepts.py
      - src/misift/scoring/estimators/kernel_ridge.py
      - src/misift/scoring/estimators/kernels.py
      - src/misift/scoring/estimators/nearest_neighbors.py
      - src/misift/scoring/evidence.py
      - src/misift/scoring/features.py
      - src/misift/scoring/geometry.py
      - src/misift/scoring/ksg.py
      - src/misift/scoring/label_propagation.py
      - src/misift/scoring/neighbors/__init__.py
      - src/misift/scoring/neighbors/approximate.py
      - src/misift/scoring/neighbors/exact.py
      - src/misift/scoring/neighbors/gpu.py
      - src/misift/scoring/neighbors/kernels.py
      - src/misift/scoring/network.py
      - src/misift/scoring/outliers.py
      - src/misift/scoring/reference_set.py
      - src/misift/scoring/row_features.py
      - src/misift/scoring/transitions.py
      - src/misift/synthetic/__init__.py
      - src/misift/synthetic/annotators.py
      - src/misift/synthetic/populations.py
      - src/misift/synthetic/sampling.py
      - src/misift/synthetic/simulation.py
      - src/misift/system/__init__.py
      - src/misift/system/device.py
      - src/misift/system/files.py
      - src/misift/system/hashing.py
      - src/misift/system/memmap.py
      - src/misift/system/parallel.py
      - src/misift/system/progress.py
      - src/misift/training/__init__.py
      - src/misift/training/__main__.py
      - src/misift/training/examples.py
      - src/misift/training/fitting.py
    outs:
      - src/misift/scoring/decision.safetensors: { cache: false }
    metrics:
      - training/metrics.json: { cache: false }
