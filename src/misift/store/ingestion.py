"""The steps that add a version to a locked store: stage its content, evaluate the gate, and commit."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from misift.config import AuditConfig, EncoderConfig, GateConfig, StoreConfig
from misift.data.dataset import Dataset
from misift.data.stages import Audit, Embeddings, Features
from misift.encoders.factory import describe_encoder, round_vae_side, select_pretrained
from misift.encoders.shards import SHARD_FILE, copy_new_rows, read_shards
from misift.errors import InputError
from misift.results.decisions import apply_decisions
from misift.results.export_plan import count_exported, plan_export
from misift.results.run_files import write_run_files, write_table
from misift.results.summary import estimate_noise_rate, summarize_audit, summarize_by
from misift.schema.labels import format_labels, validate_classes
from misift.store.blob_store import BLOB_FILE, open_stored_files, write_blobs
from misift.store.diff import align_spellings, compute_diff, hash_delivery, merge_delivery
from misift.store.gate import list_gate_violations
from misift.store.repository import PAIRS_FILE, Store, describe_history
from misift.store.shift import list_shifts
from misift.system.files import fsync_tree, write_atomically, write_json
from misift.system.hashing import hash_values


@dataclass(frozen=True)
class PendingVersion:
    store: Store
    directory: Path  # the staging directory
    entry: dict[str, Any]  # its entry in store.json, so far
    config: StoreConfig
    audit_config: AuditConfig
    dataset: Dataset  # the whole version, with content from the store
    old_indices: np.ndarray  # per sample, its index in the last accepted version; -1 if it is new
    old_embeddings: Embeddings | None
    old_state: pd.DataFrame | None


@dataclass(frozen=True)
class GateResult:
    entry: dict[str, Any]
    state: pd.DataFrame  # the model's verdicts
    table: pd.DataFrame  # the verdicts after decisions
    summary: dict[str, Any]


def hash_gate_context(store: Store, config: StoreConfig) -> str:
    """A digest of all that decides the gate's result for a delivery."""
    return hash_values(
        store.head,
        store.index["encoder"],
        store.read_decisions().to_csv(),
        config.select(GateConfig).model_dump(),
        config.protect,
        config.drop_near_duplicates,
    )


def build_entry(store: Store, delivery: Dataset, name: str, config: StoreConfig) -> dict[str, Any] | None:
    """The start of the delivery's entry in store.json; None if the store already has its result."""
    digest = hash_delivery(delivery.annotations, config.append)
    context = hash_gate_context(store, config)
    if existing := store.find_version(name):
        if existing["digest"] != digest:
            raise InputError(
                f"{store.path} already has a version {existing['name']} with other content; give this one a new name"
            )
        if existing["accepted"] or existing.get("withdrawn") or existing.get("context") == context:
            return None
    return {
        "name": existing["name"] if existing else name,
        "previous": store.head,
        "digest": digest,
        "context": context,
    }


def _read_embeddings(store: Store, dataset: Dataset) -> Embeddings:
    if dataset.has_images:
        return read_shards(store.list_shards(), dataset.annotations["content_id"])
    return Embeddings(dataset.embeddings)


def _select_protected(store: Store, dataset: Dataset, config: StoreConfig) -> list[str] | None:
    """Protection lasts until --protect is given again."""
    if config.protect is not None or not store.head:
        return config.protect
    inherited = store.read_summary(store.head)["settings"].get("protect") or ()
    return sorted(set(inherited) & set(format_labels(dataset.annotations["label"]).unique()))


def _copy_new_images(delivery: Dataset, blob_index: pd.Series, path: Path) -> pd.Series:
    """Write the images that `blob_index` lacks to `path`, and return the index with them."""
    content_ids = delivery.images.table["content_id"]
    is_new = ~content_ids.isin(blob_index.index) & ~content_ids.duplicated()
    write_blobs(path, delivery.select_images(np.flatnonzero(is_new)))
    return pd.concat([blob_index, pd.Series(path, content_ids[is_new], object)])


def stage_version(
    store: Store, delivery: Dataset, entry: dict[str, Any], config: StoreConfig, directory: Path
) -> PendingVersion:
    """Match `delivery` with the last accepted version, and copy its new content into `directory`."""
    directory.mkdir(exist_ok=True)
    blob_index = store.index_blobs()
    old_dataset = old_embeddings = old_state = None
    arrivals = np.zeros(0, int)
    if store.head:
        old_dataset = store.read_dataset(store.head, blob_index)
        _validate_compatible(store, delivery, old_dataset, config)
        old_state = store.read_state(store.head)
        old_embeddings = _read_embeddings(store, old_dataset)
        arrivals = old_state["arrival"].to_numpy()
        delivery = align_spellings(delivery, old_dataset)
    else:
        validate_classes(delivery.annotations["label"], has_images=delivery.has_images)
    dataset, old_indices = merge_delivery(delivery, old_dataset, arrivals, append=config.append)

    replaced_path = store.get_directory(entry["name"]) / BLOB_FILE  # of an earlier, rejected attempt
    blob_index = _copy_new_images(delivery, blob_index[blob_index != replaced_path], directory / BLOB_FILE)
    dataset = replace(dataset, files=open_stored_files(dataset.annotations, blob_index, has_images=dataset.has_images))
    protect = _select_protected(store, dataset, config)
    audit_config = AuditConfig(seed=config.seed, protect=protect, drop_near_duplicates=config.drop_near_duplicates)
    return PendingVersion(
        store, directory, entry, config, audit_config, dataset, old_indices, old_embeddings, old_state
    )


def _describe_content(dataset: Dataset) -> str:
    return dataset.kind.name if dataset.has_images else f"embeddings of {dataset.embeddings.shape[1]} dimensions"


def _validate_compatible(store: Store, delivery: Dataset, previous: Dataset, config: EncoderConfig) -> None:
    old_content = _describe_content(previous)
    new_content = _describe_content(delivery)
    if old_content != new_content:
        raise InputError(f"{store.path} holds {old_content}, and this version holds {new_content}; start a new store")
    pinned = describe_encoder(store.encoder_directory)
    name = config.encoder
    side = config.image_size
    if pinned["kind"] == "vae":
        side = side and round_vae_side(side)
    elif config.effort != "default":
        spec = select_pretrained(config)
        name = spec.name
        side = spec.side
    is_same_model = name in ("auto", pinned["name"]) or Path(name).name == pinned["name"]
    if delivery.has_images and not (is_same_model and side in (None, pinned["side"])):
        raise InputError(
            f"{store.path} is pinned to {pinned['name']} at {pinned['side']} px; change that with misift reembed"
        )


def _store_features(version: PendingVersion, features: Features) -> int:
    """Copy the pair scores and the new embeddings into the staging directory. Returns the number of the latter."""
    if features.pairs_path:
        shutil.copyfile(features.pairs_path, version.directory / PAIRS_FILE)
    parts = [features.embeddings, *features.auxiliary]
    shards = [shard for part in parts for shard in part.shards]
    if not shards:
        return 0
    content_ids = pd.concat([part.measurements["content_id"] for part in parts if part.measurements is not None])
    replaced_directory = version.store.get_directory(version.entry["name"])
    stored_shards = [shard for shard in version.store.list_shards() if shard.parent != replaced_directory]
    return copy_new_rows(shards, content_ids, version.directory / SHARD_FILE, stored_shards)


def evaluate_gate(
    version: PendingVersion, audit: Audit, features: Features, encoder_directory: Path | None, violation: str | None
) -> GateResult:
    """Apply the stored decisions to `audit`, and evaluate the gate. `violation` is a further reason to reject."""
    store = version.store
    name = version.entry["name"]
    gate = version.config.select(GateConfig)
    table = apply_decisions(audit.table, store.read_decisions())
    diff = compute_diff(table, version.old_indices, version.old_state)
    diff["shifts"] = []
    if version.old_embeddings:
        diff["shifts"] = list_shifts(table, features.embeddings, version.old_state, version.old_embeddings)
    violations = list_gate_violations(table, diff, version.old_state, features.embeddings.values, gate)
    if violation:
        violations.append(violation)
    changed = table[table["change"] != ""]
    rates = {"noise_rate": estimate_noise_rate(table), "new_noise_rate": estimate_noise_rate(changed)}
    entry = version.entry | {"accepted": not violations, "samples": len(table), **rates}
    history = [*(other for other in store.versions if other["name"] != name), entry]
    details = {
        "encoder": describe_encoder(encoder_directory),
        **audit.details,
        "version": name,
        "previous": store.head,
        "append": version.config.append,
        "gate": {"accepted": not violations, "reasons": violations, **gate.model_dump()},
        "diff": diff,
        "embedded": _store_features(version, features),
        "total_kept": count_exported(table, plan_export(table, protect=version.audit_config.protect)),
        "new_noise_rate": rates["new_noise_rate"],
        "history": describe_history(history),
    }
    if "group" in table:
        details["new_groups"] = summarize_by(changed, "group")
    return GateResult(entry, audit.table, table, summarize_audit(table[table["delivered"]], details))


def commit_version(
    version: PendingVersion, result: GateResult, encoder_directory: Path | None, report_path: Path
) -> None:
    store = version.store
    staging_directory = version.directory
    dataset = version.dataset
    entry: dict[str, Any] = result.entry | {"encoder": encoder_directory and store.add_encoder(encoder_directory)}
    write_run_files(staging_directory, result.table[result.table["delivered"]], result.summary, report_path)
    write_table(result.state.assign(reviewed=result.table["reviewed"]), staging_directory / "state.parquet")
    write_json(staging_directory / "form.json", dataset.layout)
    if dataset.columns is not None:
        pq.write_table(dataset.columns, staging_directory / "columns.parquet")
    fsync_tree(staging_directory)
    directory = store.get_directory(entry["name"])
    if rejected := store.find_version(entry["name"]):
        # Later versions may depend on this one's content and embeddings, so each file is replaced atomically.
        stale_paths = [path for path in directory.glob("*.parquet") if not (staging_directory / path.name).exists()]
        for path in sorted(staging_directory.iterdir()):
            path.replace(directory / path.name)
        for path in stale_paths:
            path.unlink()
        store.versions.remove(rejected)
    else:
        shutil.rmtree(directory, ignore_errors=True)  # left by a process that was killed before its commit
        staging_directory.rename(directory)
    for path in (directory, directory.parent):
        fsync_tree(path, recursive=False)
    store.versions.append(entry)
    if entry["accepted"]:
        store.set_head(entry)
    store.commit()


def pin_encoder(store: Store, encoder_directory: Path | None, dataset: Dataset, embeddings: Embeddings) -> None:
    if encoder_directory is None:
        raise InputError(f"{store.path} holds embeddings and no images, so there is nothing to embed")
    store.index["encoder"] = store.add_encoder(encoder_directory)
    with write_atomically(store.path / "encoders" / store.index["encoder"] / SHARD_FILE) as staging_path:
        copy_new_rows(embeddings.shards, dataset.annotations["content_id"], staging_path)
    store.commit()
