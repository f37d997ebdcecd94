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
from misift.encoders.factory import describe_encoder, round_vae_side, select_pretrained
from misift.encoders.shards import SHARD_FILE, Embeddings, copy_new_rows, read_shards
from misift.errors import InputError
from misift.results.decisions import apply_decisions
from misift.results.run_files import write_run_files, write_table
from misift.results.summary import count_exported, estimate_noise_rate, summarize_audit, summarize_by
from misift.schema.labels import format_labels, validate_classes
from misift.store.blob_store import BLOB_FILE, open_content, write_blobs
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
    digest, context = hash_delivery(delivery.samples, config.append), hash_gate_context(store, config)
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


def stage_version(
    store: Store, delivery: Dataset, entry: dict[str, Any], config: StoreConfig, directory: Path
) -> PendingVersion:
    """Match `delivery` with the last accepted version, and copy its new content into `directory`."""
    blob_index = store.index_blobs()
    old_dataset, old_embeddings, old_state, arrivals, protect = None, None, None, np.zeros(0, int), config.protect
    if store.head:
        old_dataset, old_state = store.read_dataset(store.head, blob_index), store.read_state(store.head)
        _validate_compatible(store, delivery, old_dataset, config)
        old_embeddings = (
            read_shards(store.list_shards(), old_state["content_id"])
            if old_dataset.has_images
            else Embeddings(old_dataset.embeddings)
        )
        delivery, arrivals = align_spellings(delivery, old_dataset), old_state["arrival"].to_numpy()
    else:
        validate_classes(delivery.samples["label"], has_images=delivery.has_images)
    dataset, old_indices = merge_delivery(delivery, old_dataset, arrivals, append=config.append)
    if protect is None and store.head:  # protection lasts until --protect is given again
        inherited = store.read_summary(store.head)["settings"].get("protect") or ()
        protect = sorted(set(inherited) & set(format_labels(dataset.samples["label"]).unique()))

    own_blobs = store.get_directory(entry["name"]) / BLOB_FILE
    blob_index = blob_index[blob_index != own_blobs]
    content_ids = delivery.get_stored().samples["content_id"]
    new_items = delivery.get_stored().select_items(
        np.flatnonzero(~content_ids.isin(blob_index.index) & ~content_ids.duplicated())
    )
    write_blobs(directory / BLOB_FILE, new_items)
    blob_index = pd.concat([blob_index, pd.Series(directory / BLOB_FILE, new_items.samples["content_id"], object)])
    dataset = replace(dataset, content=open_content(dataset.samples, blob_index, has_images=dataset.has_images))
    audit_config = AuditConfig(seed=config.seed, protect=protect, drop_near_duplicates=config.drop_near_duplicates)
    return PendingVersion(
        store, directory, entry, config, audit_config, dataset, old_indices, old_embeddings, old_state
    )


def _validate_compatible(store: Store, delivery: Dataset, previous: Dataset, config: EncoderConfig) -> None:
    kinds = [
        "boxes"
        if dataset.has_boxes
        else "images"
        if dataset.has_images
        else f"embeddings of {dataset.embeddings.shape[1]} dimensions"
        for dataset in (previous, delivery)
    ]
    if kinds[0] != kinds[1]:
        raise InputError(f"{store.path} holds {kinds[0]}, and this version holds {kinds[1]}; start a new store")
    pinned, name, side = describe_encoder(store.encoder_directory), config.encoder, config.image_size
    if pinned["kind"] == "vae":
        side = side and round_vae_side(side)
    elif config.effort != "default":
        name, side = (spec := select_pretrained(config)).name, spec.side
    is_same_model = name in ("auto", pinned["name"]) or Path(name).name == pinned["name"]
    if delivery.has_images and not (is_same_model and side in (None, pinned["side"])):
        raise InputError(
            f"{store.path} is pinned to {pinned['name']} at {pinned['side']} px; change that with misift reembed"
        )


def evaluate_gate(
    version: PendingVersion, state: pd.DataFrame, embeddings: Embeddings, details: dict[str, Any], violation: str | None
) -> GateResult:
    """Apply the stored decisions to `state`, and evaluate the gate. `violation` is a further reason to reject."""
    store, name, gate = version.store, version.entry["name"], version.config.select(GateConfig)
    table = apply_decisions(state, store.read_decisions())
    diff = compute_diff(table, version.old_indices, version.old_state)
    diff["shifts"] = (
        list_shifts(table, embeddings, version.old_state, version.old_embeddings) if version.old_embeddings else []
    )
    if embeddings.scored_pairs:
        shutil.copyfile(embeddings.scored_pairs[-1], version.directory / PAIRS_FILE)
    violations = list_gate_violations(table, diff, version.old_state, embeddings.values, gate) + (
        [violation] if violation else []
    )
    changed = table[table["change"] != ""]
    rates = {"noise_rate": estimate_noise_rate(table), "new_noise_rate": estimate_noise_rate(changed)}
    entry = version.entry | {"accepted": not violations, "samples": len(table), **rates}
    other_shards = [shard for shard in store.list_shards() if shard.parent != store.get_directory(name)]
    history = [*(other for other in store.versions if other["name"] != name), entry]
    details = details | {
        "version": name,
        "previous": store.head,
        "append": version.config.append,
        "gate": {"accepted": not violations, "reasons": violations, **gate.model_dump()},
        "diff": diff,
        "embedded": copy_new_rows(
            embeddings.shards,
            pd.concat([table["content_id"], embeddings.further_content_ids]),
            version.directory / SHARD_FILE,
            other_shards,
        ),
        "total_kept": count_exported(table),
        "new_noise_rate": rates["new_noise_rate"],
        "history": describe_history(history),
        **({"new_groups": summarize_by(changed, "group")} if "group" in table else {}),
    }
    return GateResult(entry, state, table, summarize_audit(table[table["delivered"]], details))


def commit_version(
    version: PendingVersion, result: GateResult, encoder_directory: Path | None, report_path: Path
) -> None:
    store, staging, dataset = version.store, version.directory, version.dataset
    entry: dict[str, Any] = result.entry | {"encoder": encoder_directory and store.add_encoder(encoder_directory)}
    write_run_files(staging, result.table[result.table["delivered"]], result.summary, report_path)
    write_table(result.state.assign(reviewed=result.table["reviewed"]), staging / "state.parquet")
    write_json(staging / "form.json", dataset.layout)
    if dataset.columns is not None:
        pq.write_table(dataset.columns, staging / "columns.parquet")
    fsync_tree(staging)
    directory = store.get_directory(entry["name"])
    if rejected := store.find_version(entry["name"]):
        # Later versions may depend on this one's content and embeddings, so each file is replaced atomically.
        stale_paths = [path for path in directory.glob("*.parquet") if not (staging / path.name).exists()]
        for path in sorted(staging.iterdir()):
            path.replace(directory / path.name)
        for path in stale_paths:
            path.unlink()
        store.versions.remove(rejected)
    else:
        shutil.rmtree(directory, ignore_errors=True)  # left by a process that was killed before its commit
        staging.rename(directory)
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
        copy_new_rows(embeddings.shards, dataset.samples["content_id"], staging_path)
    store.commit()
