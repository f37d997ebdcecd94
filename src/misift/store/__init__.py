"""The history of a dataset's versions."""
