"""Prefect plumbing: cache keys, the local server, and running flows."""

import os

# A proxy cannot reach this machine's loopback interface, and must not receive the local server's password.
_hosts = [host for name in ("no_proxy", "NO_PROXY") for host in os.environ.get(name, "").split(",") if host]
if "*" not in _hosts:
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(dict.fromkeys([*_hosts, "127.0.0.1", "localhost"]))
