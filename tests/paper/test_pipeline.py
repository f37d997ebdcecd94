import json
import re
import shutil

import numpy as np
import pytest
import yaml
from helpers import (
    ROOT,
    commit_all,
    flip,
    init_git_repository,
    list_cache_entries,
    make_blobs,
    run_command,
    save_embeddings,
)

from misift.orchestration.fingerprints import list_code_files

STAGES = yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"]
STAGES |= yaml.safe_load((ROOT / "training/dvc.yaml").read_text())["stages"]
PACKAGES = ("misift", "misift.training")


@pytest.fixture
def repository(tmp_path):
    """The project's pipeline, on digits, in a repository of its own with a local remote."""
    directory = tmp_path / "repository"
    for name in ("src", "flows", "tasks", "data/own", "data/incoming"):
        ignored = shutil.ignore_patterns("__pycache__", "*.egg-info", *["[!.]*"] * name.startswith("data"))
        shutil.copytree(ROOT / name, directory / name, symlinks=True, ignore=ignored)
    for name in ("dvc.yaml", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    (directory / "decisions.csv").write_text("id,decision\n")
    (directory / "params.yaml").write_text(
        re.sub(r"(?m)^dataset: .*", "dataset: digits", (ROOT / "params.yaml").read_text())
    )
    init_git_repository(directory)
    run_command("dvc", "init", "-q", cwd=directory)
    shutil.copy(ROOT / ".dvc/config", directory / ".dvc")
    run_command("dvc", "remote", "add", "-d", "local", tmp_path / "remote", cwd=directory)
    return directory


def reproduce_stages(directory, *arguments):
    return re.findall(r"Running stage '(.*)'", run_command("dvc", "repro", *arguments, cwd=directory).stdout)


def test_the_whole_paper_reproduces_and_reruns_only_what_changed(repository, tmp_path, monkeypatch, prefect_server):
    monkeypatch.setenv("MISIFT_CACHE_DIR", str(tmp_path / "cache"))
    assert len(reproduce_stages(repository)) == 13
    assert len(list_cache_entries("train_vae")) == 4  # clean images, and three kinds of changed ones
    assert reproduce_stages(repository) == []
    claims = json.loads((repository / "reports/claims.json").read_text())
    assert len(claims) >= 9 and all(claim["measured"] in (repository / "docs/paper.md").read_text() for claim in claims)
    assert len(list((repository / "reports/figures").iterdir())) == 6
    assert json.loads((repository / "reports/metrics/flip_20.json").read_text())["verdict"]["f1"] > 0.95
    commit_all(repository, "first")

    for name in ("src/misift/cli.py", "src/misift/reviewing/page.py"):
        (repository / name).write_text((repository / name).read_text() + "# edited\n")
    output = run_command("dvc", "exp", "run", "-S", "scenarios.flip_20.flip.rate=0.3", cwd=repository).stdout
    stages = re.findall(r"Running stage '(.*)'", output)
    assert sorted(stages) == ["clean_incoming", "experiment@flip_20", "figures"]
    assert "flip_20" in run_command("dvc", "metrics", "diff", cwd=repository).stdout
    run_command("dvc", "plots", "show", cwd=repository)
    assert "flip_20" in (repository / "dvc_plots/index.html").read_text()

    run_command("dvc", "push", "--all-tags", cwd=repository)
    run_command("git", "clone", "-q", repository, clone := tmp_path / "clone")
    run_command("dvc", "pull", cwd=clone)
    assert reproduce_stages(clone) == []
    lock = (clone / "dvc.lock").read_text()
    run_command(
        "dvc", "repro", "--force", "--single-item", "experiment@hybrid", cwd=clone, MISIFT_CACHE_DIR=tmp_path / "cold"
    )
    assert (clone / "dvc.lock").read_text() == lock


def test_incoming_data_is_cleaned_and_its_history_persists(repository, tmp_path):
    def deliver_version(count, rate, tag):
        embeddings, labels = make_blobs(count)
        labels[:400] = flip(labels[:400], rate)
        save_embeddings(repository / "data/incoming/d.npz", embeddings, labels)
        reproduce_stages(repository, "clean_incoming")
        commit_all(repository, tag)
        return json.loads((repository / "reports/incoming.json").read_text())

    def count_cleaned(directory=repository):
        return len(np.load(directory / "data/cleaned/d.npz")["labels"])

    assert deliver_version(400, 0.1, "first")["status"] == "accepted" and count_cleaned() == 360
    assert deliver_version(500, 0.1, "second")["added"] == 100 and count_cleaned() == 460
    assert deliver_version(400, 0.6, "third")["status"] == "rejected" and count_cleaned() == 460
    (repository / "decisions.csv").write_text("id,decision\n499,drop\n")
    assert reproduce_stages(repository, "clean_incoming") == ["clean_incoming"] and count_cleaned() == 459
    reproduce_stages(repository, "--force", "clean_incoming")
    commit_all(repository, "fourth")
    run_command("dvc", "push", "clean_incoming", cwd=repository)
    run_command("git", "clone", "-q", repository, clone := tmp_path / "clone")
    run_command("dvc", "pull", "clean_incoming", cwd=clone)
    assert (
        len(json.loads((clone / "data/store/store.json").read_text())["versions"]) == 3 and count_cleaned(clone) == 459
    )
    run_command("git", "checkout", "-q", "first", cwd=repository)
    run_command("dvc", "checkout", "clean_incoming", cwd=repository)
    assert count_cleaned() == 360


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_depends_on_all_code_that_it_imports(name):
    stage = STAGES[name].get("do", STAGES[name])
    module = re.match(r"python -m (\S+)", stage["cmd"])[1]
    # src/misift/flows and src/misift/tasks are symbolic links, and dvc.yaml lists their targets.
    files = [file.resolve() for file in list_code_files(f"{module}.__main__" if module in PACKAGES else module)]
    dependencies = [(ROOT / path).resolve() for path in stage["deps"]]
    assert files and [file for file in files if not any(map(file.is_relative_to, dependencies))] == []
