"""A person's changes to a store's history: accepting a rejected version, and withdrawing accepted ones."""

import shutil
from pathlib import Path
from typing import Any

from misift.errors import InputError
from misift.results.run_files import REPORT_FILE
from misift.store.repository import Store
from misift.system.files import write_atomically, write_json


def override_gate(store: Store, name: str) -> dict[str, Any]:
    """Accept a rejected version, and return its updated summary."""
    entry = store.get_version(name)
    summary = store.read_summary(name)
    if not entry["accepted"]:
        if "withdrawn" in entry and entry["previous"] != store.head:
            raise InputError(
                f"{name} follows {entry['previous']}; accept that first, or ingest {name} under a new name"
            )
        if entry["previous"] != store.head:
            raise InputError(f"{store.head} has been accepted since {name} was audited; ingest {name} again")
        if "withdrawn" not in entry and store.head and store.index["encoder"] != entry["encoder"]:
            raise InputError(f"the encoder has changed since {name} was audited; ingest {name} again")
        store.set_head(entry)
        store.commit()
    summary["gate"]["accepted"] = summary["history"][-1]["accepted"] = True
    return summary


def withdraw_versions(store: Store, name: str) -> list[str]:
    """Make the accepted version `name` the head. Returns the names of the later ones, which stay in the store."""
    target = store.get_version(name)
    withdrawn = []
    if not target["accepted"]:
        raise InputError(f"version {target['name']} is not accepted; use misift accept, or name an accepted version")
    entry = store.get_version(None)
    while entry is not target:
        entry |= {"accepted": False, "withdrawn": f"it was withdrawn by a rollback to {target['name']}"}
        withdrawn.append(entry["name"])
        store.set_head(store.get_version(entry["previous"]))
        entry = store.get_version(None)
    store.commit()
    return withdrawn


def replace_summary(store: Store, summary: dict[str, Any], report_path: Path) -> None:
    with write_atomically(store.get_directory(summary["version"])) as staging_path:
        staging_path.mkdir()
        shutil.copyfile(report_path, staging_path / REPORT_FILE)
        write_json(staging_path / "summary.json", summary)
