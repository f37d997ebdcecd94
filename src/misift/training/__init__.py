"""Training of the decision model on simulated datasets. training/dvc.yaml runs it."""
