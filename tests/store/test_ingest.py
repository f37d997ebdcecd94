import asyncio
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import (
    CLASS_NAMES,
    flip,
    load_small_digits,
    make_blobs,
    read_tree,
    run_command,
    save_class_directories,
    save_embeddings,
    start_command,
)

import misift
from misift.config import EncoderConfig
from misift.demo import load_digits
from misift.flows.maintenance import reembed
from misift.orchestration.runner import run_flow
from misift.store.repository import STORE_FORMAT, Store

EMBEDDINGS, TRUE_LABELS = make_blobs(1200, 6)
LABELS = flip(TRUE_LABELS, 0.1)
FLIPPED_INDICES = np.flatnonzero(LABELS != TRUE_LABELS)
NEW_EMBEDDINGS, NEW_LABELS = make_blobs(48, 6, seed=1)


@pytest.fixture(scope="module")
def initial_store(tmp_path_factory):
    misift.ingest((EMBEDDINGS, LABELS), path := tmp_path_factory.mktemp("first"), "v1")
    return path


@pytest.fixture
def store(initial_store, tmp_path):
    return shutil.copytree(initial_store, tmp_path / "store")


def export_and_load(store, destination, **options):
    misift.export(store, destination, **options)
    return np.load(next(destination.glob("*.npz")))


def test_the_diff_is_exact_and_only_new_images_are_embedded(tmp_path):
    images, labels, true_labels = load_small_digits()
    paths = save_class_directories(root := tmp_path / "source", images, labels)
    first_result = misift.ingest(root, tmp_path / "store", "v1")
    assert first_result.summary["embedded"] == 600
    flagged = set(first_result.samples["id"][~first_result.samples["keep"]])
    corrected = [row for row, path in enumerate(paths) if path in flagged and labels[row] != true_labels[row]][:5]
    unflagged = [path for path in paths if path not in flagged]
    for row in corrected:
        (root / paths[row]).rename(root / true_labels[row] / f"corrected{row}.png")
    for path in unflagged[:7]:
        (root / path).unlink()
    (root / unflagged[7]).rename((root / unflagged[7]).with_stem("renamed"))
    save_class_directories(root, load_digits()[0][600:650], CLASS_NAMES[load_digits()[1][600:650]], start=600)
    second = misift.ingest(root, tmp_path / "store", "v2").summary
    assert [second["diff"][key] for key in ("added", "removed", "relabelled", "resolved")] == [50, 7, 5, 5]
    assert second["embedded"] == 50 and second["gate"]["accepted"]

    shutil.rmtree(root)
    misift.export(tmp_path / "store", tmp_path / "old", version="v1")
    assert {str(path) for path in read_tree(tmp_path / "old")} == set(paths) - flagged | {"left_out.csv"}
    with pytest.raises(misift.InputError, match="pinned to vae at 8 px"):
        misift.ingest((images[:9], labels[:9]), tmp_path / "store", "v3", image_size=12)
    run_flow(reembed, tmp_path / "store", EncoderConfig(encoder="vae", image_size=12))
    third = misift.ingest(
        (load_digits()[0][650:700], CLASS_NAMES[load_digits()[1][650:700]]), tmp_path / "store", "v3", append=True
    )
    assert (third.summary["embedded"], third.summary["encoder"]["side"]) == (50, 12)
    kept = misift.export(tmp_path / "store", tmp_path / "mixed").kept
    assert kept == len(pd.read_parquet(tmp_path / "mixed/data.parquet")) == second["kept"] + third.summary["kept"]


def test_a_small_delivery_is_scored_against_the_history_with_noise_per_group(store, tmp_path):
    labels = np.where(np.arange(48) < 4, (NEW_LABELS + 1) % 6, NEW_LABELS)
    source = save_embeddings(tmp_path / "d.npz", NEW_EMBEDDINGS, labels, supplier=np.repeat(["a", "b"], [8, 40]))
    result = misift.ingest(source, store, "v2", append=True, group_column="supplier")
    assert (result.samples["verdict"] == "mislabeled").tolist() == (labels != NEW_LABELS).tolist()
    assert [round(group["noise_rate"], 1) for group in result.summary["groups"].values()] == [0.5, 0]
    assert result.summary["diff"]["newly_flagged"] == 4


SWAP = np.array([1, 0, 2, 3, 4, 5])
REJECTED = {
    "0 and 1 look swapped": ((NEW_EMBEDDINGS, SWAP[NEW_LABELS]), True),
    "classes 0 and 1 look swapped": ((EMBEDDINGS, SWAP[LABELS]), False),
    "new labels are wrong": ((NEW_EMBEDDINGS, flip(NEW_LABELS, 0.5)), True),
    "--append forgotten": ((NEW_EMBEDDINGS, NEW_LABELS), False),
    "vanished: 5": ((EMBEDDINGS[LABELS < 5], LABELS[LABELS < 5]), False),
    "new class 9 looks just like the class 0": ((make_blobs(240, 6, seed=2)[0][::6], [9] * 40), True),
}


@pytest.mark.parametrize("reason", REJECTED)
def test_the_gate_rejects_and_the_head_is_unchanged(store, reason):
    source, append = REJECTED[reason]
    result = misift.ingest(source, store, "v2", append=append)
    assert reason in "; ".join(result.summary["gate"]["reasons"])
    assert Store.open(store).head == "v1" and (result.directory / "report.html").exists()


def test_a_rejected_version_exits_with_3_until_it_is_accepted(store, tmp_path):
    command = (
        "misift",
        "ingest",
        save_embeddings(tmp_path / "d.npz", NEW_EMBEDDINGS, NEW_LABELS),
        "--store",
        store,
        "--version",
        "v2",
    )
    assert "REJECTED" in run_command(*command, status=3).stdout
    with pytest.raises(misift.InputError, match="was rejected"):
        misift.export(store, tmp_path / "kept", version="v2")
    assert "accepted by hand" in run_command("misift", "accept", "v2", "--store", store).stdout
    assert len(export_and_load(store, tmp_path / "kept")["labels"]) == 48


def test_a_distinct_new_class_is_accepted_and_not_flagged(store):
    result = misift.ingest((make_blobs(210, 7, seed=3)[0][6::7], [6] * 30), store, "v2", append=True)
    assert result.summary["gate"]["accepted"] and result.summary["diff"]["new_classes"] == ["6"]
    assert result.samples["keep"].all()


def test_ingesting_a_version_is_idempotent_and_other_content_is_rejected(store):
    before = read_tree(store)
    assert misift.ingest((EMBEDDINGS[::-1], LABELS[::-1]), store, "v1").summary["gate"]["accepted"]
    for source, name, message in [
        ((NEW_EMBEDDINGS, NEW_LABELS), "v1", "other content"),
        ((NEW_EMBEDDINGS, NEW_LABELS), "../x", "name"),
        ((NEW_EMBEDDINGS[:, :3], NEW_LABELS), "v2", "12 dim"),
    ]:
        with pytest.raises(misift.InputError, match=message):
            misift.ingest(source, store, name)
    assert read_tree(store) == before


def test_decisions_override_the_model_follow_renames_and_expire_on_relabeling(store, tmp_path):
    kept, relabeled, dropped = FLIPPED_INDICES[0], FLIPPED_INDICES[1], np.flatnonzero(LABELS == TRUE_LABELS)[0]
    (file := tmp_path / "d.csv").write_text(
        f"id,decision,new_label\n{kept},keep,\n{relabeled},relabel,{TRUE_LABELS[relabeled]}\n{dropped},drop,\n"
    )
    assert misift.review(file, store) == {"keep": 1, "relabel": 1, "drop": 1}
    second = misift.ingest((EMBEDDINGS[::-1], LABELS[::-1]), store, "v2")
    assert (
        second.summary["diff"]["resolved"] == 2
        and len(pd.read_csv(second.directory / "issues.csv")) == len(FLIPPED_INDICES) - 2
    )
    cleaned = export_and_load(store, tmp_path / "kept")
    labels = {row.tobytes(): label for row, label in zip(cleaned["x"], cleaned["labels"], strict=True)}
    assert [labels.get(EMBEDDINGS[row].tobytes()) for row in (kept, relabeled, dropped)] == [
        LABELS[kept],
        TRUE_LABELS[relabeled],
        None,
    ]
    changed = LABELS.copy()
    changed[kept] = min({0, 1, 2} - {LABELS[kept], TRUE_LABELS[kept]})
    assert misift.ingest((EMBEDDINGS, changed), store, "v3").samples["verdict"][kept] == "mislabeled"


@pytest.mark.parametrize(("bulk", "trusted"), [("false", True), ("true", False)])
def test_decisions_are_evidence_unless_made_in_bulk(store, tmp_path, bulk, trusted):
    cluster = EMBEDDINGS[0] + np.random.default_rng(0).normal(size=(26, 12)).astype("f") * 0.05
    misift.ingest((cluster[:25], [1] * 25), store, "v2", append=True, accept=True)
    pd.read_csv(store / "versions/v2/issues.csv").assign(decision="keep", bulk=bulk).to_csv(tmp_path / "d.csv")
    assert misift.review(tmp_path / "d.csv", store) == {"keep": 25}
    assert misift.ingest((cluster[25:], [1]), store, "v3", append=True).samples["keep"].item() == trusted


def test_dropping_a_duplicate_keeps_its_original(store, tmp_path):
    misift.ingest((np.vstack([NEW_EMBEDDINGS, NEW_EMBEDDINGS[:1]]), [*NEW_LABELS, 0]), store, "v2", append=True)
    pd.read_csv(store / "versions/v2/issues.csv").assign(decision="drop").to_csv(tmp_path / "d.csv")
    assert misift.review(tmp_path / "d.csv", store) == {"drop": 1}
    assert (export_and_load(store, tmp_path / "kept")["x"] == NEW_EMBEDDINGS[0]).all(axis=1).sum() == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [("nobody,keep,", "unknown id"), ("1,relabel,cat", "unknown label"), ("1,maybe,", "keep, drop or")],
)
def test_one_invalid_decision_rejects_the_file(store, tmp_path, row, message):
    (file := tmp_path / "d.csv").write_text(f"id,decision,new_label\n0,drop,\n{row}\n")
    with pytest.raises(misift.InputError, match=message):
        misift.review(file, store)
    assert Store.open(store).read_decisions().empty


def test_a_newer_format_is_rejected(store):
    (store / "store.json").write_text(f'{{"misift_store": {STORE_FORMAT + 1}}}')
    with pytest.raises(misift.InputError, match="upgrade"):
        Store.open(store)


def read_committed_files(store):
    return {
        path: data for path, data in read_tree(store).items() if not any(part.startswith(".") for part in path.parts)
    }


def build_ingest_command(tmp_path, store, version="v2", seed=1):
    source = save_embeddings(tmp_path / f"{version}.npz", *make_blobs(48, 6, seed=seed))
    return "misift", "ingest", source, "--store", store, "--version", version, "--append"


def test_concurrent_ingests_are_serialized(store, tmp_path):
    for process in [start_command(*build_ingest_command(tmp_path, store, f"v{seed}", seed)) for seed in (2, 3)]:
        assert process.communicate() and process.returncode == 0
    opened = Store.open(store)
    assert len(opened.read_state(opened.head)) == 1200 + 96


# Runs the command once per write to the store, each time in a fork that gets SIGKILL or ENOSPC before that write.
FAULT_INJECTION_SCRIPT = """
import errno, os, shutil, sys
import misift.cli, misift.flows.ingest, misift.formats.python_objects
initial_store, fault, sys.argv = sys.argv[1], sys.argv[2], sys.argv[3:]
store = sys.argv[4]
for fault_index in range(1000):
    sys.argv[4] = shutil.copytree(initial_store, f"{store}{fault_index}")
    if (child := os.fork()) == 0:
        steps = iter(range(1000))
        def inject_fault(event, arguments):
            writes = event in ("os.mkdir", "os.rename", "sqlite3.connect", "shutil.rmtree")
            writes |= event == "open" and arguments[1] != "r"
            if writes and store in str(arguments[0]) and next(steps) == fault_index * (1 if fault == "kill" else 3):
                print(fault_index, flush=True)
                if fault == "kill":
                    os.kill(os.getpid(), 9)
                raise OSError(errno.ENOSPC, "No space left on device")
        sys.addaudithook(inject_fault)
        try:
            misift.cli.main()
        except SystemExit:
            os._exit(77 if next(steps) <= fault_index * (1 if fault == "kill" else 3) else 0)
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 77:
        break
"""


@pytest.mark.parametrize(("fault", "min_fault_count"), [("kill", 20), ("full disk", 7)])
def test_a_fault_at_any_step_loses_no_data_and_a_rerun_recovers(store, tmp_path, fault, min_fault_count):
    (tmp_path / "d.csv").write_text("id,decision\n0,drop\n")
    misift.review(tmp_path / "d.csv", store)
    command, before = build_ingest_command(tmp_path, tmp_path / "faulted"), read_committed_files(store)
    misift.ingest(command[2], reference_store := shutil.copytree(store, tmp_path / "reference"), "v2", append=True)
    process = run_command(sys.executable, "-c", FAULT_INJECTION_SCRIPT, store, fault, *command)
    fault_indices = [line for line in process.stdout.splitlines() if line.isdigit()]
    assert len(fault_indices) >= min_fault_count and "Traceback" not in process.stderr
    for fault_index in fault_indices:
        faulted_store = tmp_path / f"faulted{fault_index}"
        assert Store.open(faulted_store).head in ("v1", "v2")
        assert all(
            read_committed_files(faulted_store)[path] == data
            for path, data in before.items()
            if path.name != "store.json"
        )
        misift.ingest(command[2], faulted_store, "v2", append=True)
        assert read_committed_files(faulted_store) == read_committed_files(reference_store)


def test_an_accepted_merge_of_two_classes_keeps_their_samples(store):
    result = misift.ingest((EMBEDDINGS, np.minimum(LABELS, 4)), store, "v2", accept=True)
    assert result.samples["keep"][(LABELS == 5) & (TRUE_LABELS == 5)].mean() > 0.95


def test_an_id_that_names_two_images_is_rejected(store, tmp_path):
    misift.ingest((NEW_EMBEDDINGS, NEW_LABELS), store, "v2", append=True)
    (tmp_path / "d.csv").write_text("id,decision\n3,drop\n")
    with pytest.raises(misift.InputError, match="more than one image"):
        misift.review(tmp_path / "d.csv", store)


def test_a_fully_unreadable_snapshot_is_rejected(tmp_path):
    paths = save_class_directories(tmp_path / "source", *load_small_digits()[:2])
    misift.ingest(tmp_path / "source", tmp_path / "store", "v1")
    for path in paths:
        (tmp_path / "source" / path).write_text(path)
    reasons = misift.ingest(tmp_path / "source", tmp_path / "store", "v2").summary["gate"]["reasons"]
    assert "100% of the new images are unreadable" in reasons[0]


def test_an_input_error_is_raised_under_a_running_event_loop_as_in_a_notebook(store):
    async def run_cell():
        misift.ingest((NEW_EMBEDDINGS, NEW_LABELS), store, "v1")

    with ThreadPoolExecutor(1) as pool, pytest.raises(misift.InputError, match="already has a version v1"):
        pool.submit(asyncio.run, run_cell()).result()
