"""Kinds of annotation: one package each, listed in `registry`."""
