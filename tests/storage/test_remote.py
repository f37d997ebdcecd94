import random
import shutil
import tempfile
from pathlib import Path

import fsspec
import pandas as pd
import pytest
from distributed import LocalCluster
from helpers import read_tree, run_command, save_photos

import misift
from benchmarks.object_store import BUCKET, serve_s3
from misift.config import Source
from misift.errors import DownloadError
from misift.formats.registry import open_source, read_source
from misift.storage import remote


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_s3(tmp_path_factory.mktemp("s3")) as proxy, pytest.MonkeyPatch.context() as patch:
        for name, value in (proxy.variables | {"AWS_MAX_ATTEMPTS": "1"}).items():
            patch.setenv(name, value)
        yield proxy


@pytest.fixture
def prefix(server, tmp_path):
    """A URL whose directory `photos` holds the same 40 images as tmp_path's."""
    save_photos(tmp_path / "photos", range(40))
    server.should_fail = lambda method, path: False
    fsspec.filesystem("s3").put(
        str(tmp_path / "photos"), f"{BUCKET}/{tmp_path.name}/photos", recursive=True, batch_size=1
    )
    return f"s3://{BUCKET}/{tmp_path.name}"


def list_image_reads(server):
    paths = [path for method, path in server.requests if method == "GET" and path.endswith(".jpg")]
    server.requests.clear()
    return paths


def test_a_prefix_gives_the_local_result_and_only_changed_objects_are_fetched_again(
    server, prefix, tmp_path, tiny_encoder
):
    filesystem, result = fsspec.filesystem("s3"), misift.clean(f"{prefix}/photos/", tmp_path / "run", **tiny_encoder)
    pd.testing.assert_frame_equal(
        result.samples, misift.clean(tmp_path / "photos", tmp_path / "local", **tiny_encoder).samples
    )
    assert len(set(list_image_reads(server))) == 40
    misift.clean(f"{prefix}/photos", tmp_path / "run", **tiny_encoder)
    assert list_image_reads(server) == []

    run_command("misift", "export", tmp_path / "run", "--to", f"{prefix}/kept")
    filesystem.get(f"{prefix}/kept", str(tmp_path / "downloaded"), recursive=True)
    misift.export(tmp_path / "local", tmp_path / "kept")
    assert read_tree(tmp_path / "downloaded") == read_tree(tmp_path / "kept")
    with pytest.raises(misift.InputError, match="holds other files"):
        misift.export(result, f"{prefix}/kept")
    with pytest.raises(misift.InputError, match="inside the source"):
        misift.export(result, f"{prefix}/photos/kept")

    filesystem.pipe_file(f"{prefix}/photos/red/000.jpg", b"replaced")
    server.requests.clear()
    assert misift.clean(f"{prefix}/photos", tmp_path / "run", **tiny_encoder).summary["verdicts"]["unreadable"] == 1
    assert {path.rpartition("/")[2] for path in list_image_reads(server)} == {"000.jpg"}


def test_a_failing_store_never_makes_an_image_unreadable(server, prefix, tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.setattr(remote, "ATTEMPTS", 2)
    server.should_fail = lambda method, path: path.endswith("/007.jpg")
    with pytest.raises(DownloadError, match=r"007\.jpg"):
        misift.clean(f"{prefix}/photos", tmp_path / "run", **tiny_encoder)
    assert not (tmp_path / "run").exists()
    monkeypatch.undo()
    rng = random.Random(0)
    server.should_fail = lambda method, path: rng.random() < 0.1
    assert misift.clean(f"{prefix}/photos", tmp_path / "run", **tiny_encoder).summary["verdicts"]["ok"] == 40

    server.should_fail = lambda method, path: method == "PUT" and path.endswith("/007.jpg")
    with pytest.raises(DownloadError):
        misift.export(tmp_path / "run", f"{prefix}/kept")
    assert remote.open_path(f"{prefix}/kept").mount.entries == {}


def test_manifests_tables_and_archives_may_be_remote_or_hold_urls(prefix, tmp_path, tiny_encoder):
    filesystem, local = fsspec.filesystem("s3"), misift.clean(tmp_path / "photos", tmp_path / "local", **tiny_encoder)
    manifest = local.samples[["id", "label"]].rename(columns={"id": "path"})
    filesystem.pipe_file(f"{prefix}/photos/m.csv", manifest.to_csv(index=False).encode())
    urls = pd.concat([manifest, manifest[:1].assign(path="absent.jpg")])
    urls.assign(path=f"{prefix}/photos/" + urls["path"]).to_csv(tmp_path / "urls.csv", index=False)
    filesystem.put_file(shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "photos"), f"{prefix}/photos.zip")
    for name in "parquet", "webdataset":
        misift.export(local, f"{prefix}/{name}", format=name)
    for source in (
        *(f"{prefix}/{name}" for name in ("photos/m.csv", "photos.zip", "parquet", "webdataset")),
        tmp_path / "urls.csv",
    ):
        table = misift.clean(source, tmp_path / "run", **tiny_encoder).samples
        assert table["content_id"][:40].tolist() == local.samples["content_id"].tolist(), source
    assert table["reason"].iloc[40] == "file not found"
    misift.export(tmp_path / "run", tmp_path / "listed", manifest_only=True)
    assert pd.read_csv(tmp_path / "listed/urls.csv").equals(pd.read_csv(tmp_path / "urls.csv")[:40])
    with pytest.raises(misift.InputError, match=f"{prefix}/nothing does not exist"):
        misift.clean(f"{prefix}/nothing", tmp_path / "run")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "webdataset"])
def test_an_unchanged_archive_is_not_fetched_again(server, prefix, tmp_path, tiny_encoder, kind):
    def upload_archive():
        local = misift.clean(tmp_path / "photos", tmp_path / "local", **tiny_encoder)
        if kind == "webdataset":
            shutil.rmtree(tmp_path / "shards", ignore_errors=True)
            misift.export(local, tmp_path / "shards", format=kind)
            (path,) = (tmp_path / "shards").glob("*.tar")
        else:
            path = Path(shutil.make_archive(tmp_path / "photos", kind, tmp_path / "photos"))
        fsspec.filesystem("s3").put_file(str(path), f"{prefix}/{path.name}")
        return f"{prefix}/{path.name}", local.samples["content_id"].tolist()

    url, expected = upload_archive()
    first = misift.clean(url, tmp_path / "run", **tiny_encoder).samples
    server.requests.clear()
    pd.testing.assert_frame_equal(misift.clean(url, tmp_path / "run", **tiny_encoder).samples, first)
    assert [path for method, path in server.requests if method == "GET" and "?" not in path] == []
    misift.export(tmp_path / "run", tmp_path / "kept")  # reads members through the cached listing
    assert (
        misift.clean(tmp_path / "kept", tmp_path / "again", **tiny_encoder).samples["content_id"].tolist() == expected
    )

    (tmp_path / "photos/red/000.jpg").unlink()
    url, expected = upload_archive()
    assert misift.clean(url, tmp_path / "run", **tiny_encoder).samples["content_id"].tolist() == expected


def test_a_failed_expansion_never_makes_a_member_unreadable(prefix, tmp_path, monkeypatch):
    url = f"{prefix}/photos.tar.gz"
    fsspec.filesystem("s3").put_file(shutil.make_archive(tmp_path / "photos", "gztar", tmp_path / "photos"), url)
    read_source(Source(path=url))  # caches the listing, so that the next run expands the archive at its first read
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(misift.InputError, match=r"cannot read .*photos\.tar\.gz"):
        open_source(Source(path=url))


def test_serve_reads_a_remote_inbox_and_exports_to_a_url(prefix, tmp_path, local_model):
    filesystem = fsspec.filesystem("s3")
    filesystem.put(str(tmp_path / "photos"), f"{prefix}/inbox/v1", recursive=True, batch_size=1)
    filesystem.pipe({f"{prefix}/inbox/v1/_READY": b"", f"{prefix}/inbox/v2/red/a.jpg": b"partial"})
    options = (
        "--store",
        tmp_path / "store",
        "--encoder",
        local_model,
        "--image-size",
        32,
        "--export-to",
        f"{prefix}/out",
    )
    output = run_command("misift", "serve", "--inbox", f"{prefix}/inbox", *options, "--once").stdout
    assert "v1 accepted" in output and "v2: waiting" in output and len(filesystem.find(f"{prefix}/out/v1")) == 41


def test_dask_workers_need_only_the_object_store(prefix, tmp_path, local_model):
    options = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, env={"MISIFT_CACHE_DIR": str(tmp_path / "worker-cache")}) as cluster:
        encoder = {"encoder": local_model, "image_size": 48}  # a size that no other test has cached
        result = misift.clean(f"{prefix}/photos", tmp_path / "run", dask=cluster.scheduler_address, **encoder)
        assert cluster.scheduler.n_tasks >= 3
    assert result.summary["verdicts"]["ok"] == 40 and not (tmp_path / "worker-cache/tasks").exists()


def test_a_second_export_into_a_prefix_is_refused_while_the_first_writes(prefix, tmp_path, tiny_encoder):
    run = misift.clean(tmp_path / "photos", tmp_path / "run", **tiny_encoder)
    with (
        remote.write_directory(remote.open_path(f"{prefix}/kept")),
        pytest.raises(misift.InputError, match="another export"),
    ):
        misift.export(run, f"{prefix}/kept")
    assert misift.export(run, f"{prefix}/kept").kept == 40


def test_a_users_s3fs_options_are_kept(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": {"read_timeout": 77}})
    assert remote._get_filesystem.__wrapped__("s3").config_kwargs == {"read_timeout": 77, "max_pool_connections": 32}
