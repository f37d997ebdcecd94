"""Prefect tasks: each is a thin call into the library, with its cache policy."""

import misift.orchestration  # noqa: F401 (exempts loopback from proxies)
