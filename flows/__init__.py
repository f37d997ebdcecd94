"""Prefect flows: each composes tasks."""

import misift.orchestration  # noqa: F401 (exempts loopback from proxies)
