import json
import os
import shutil
import tempfile

import pytest

# Set before Prefect is imported, so that no test uses the developer's own server, profile or cache.
HOME = tempfile.TemporaryDirectory(prefix="misift-tests-")
for name in [name for name in os.environ if name.startswith(("PREFECT_", "MISIFT_"))]:
    del os.environ[name]
os.environ |= {"PREFECT_HOME": f"{HOME.name}/prefect", "MISIFT_CACHE_DIR": f"{HOME.name}/cache", "MISIFT_DEVICE": "cpu"}
os.environ |= {"DVC_SITE_CACHE_DIR": f"{HOME.name}/dvc", "OMP_WAIT_POLICY": "passive"}
os.environ |= {
    "HF_DATASETS_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}  # local datasets are not reported to the hub


@pytest.fixture
def prefect_server(monkeypatch):
    """Track this test's flows, in this process and in commands, on a server that all such tests share."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    from misift.orchestration.server import get_local_server

    (server := get_local_server()).wait_until_ready()
    monkeypatch.setenv("PREFECT_API_URL", server.url)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", server.auth_string)
    with temporary_settings({PREFECT_API_URL: server.url, PREFECT_API_AUTH_STRING: server.auth_string}):
        yield


@pytest.fixture(scope="session")
def local_model(tmp_path_factory):
    """The directory of a tiny, untrained vision transformer."""
    import timm
    import torch
    from safetensors.torch import save_file

    directory = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    model = timm.create_model("test_vit", num_classes=3)
    save_file(model.state_dict(), directory / "model.safetensors")
    config = {"architecture": "test_vit", "num_classes": 3, "pretrained_cfg": model.pretrained_cfg}
    (directory / "config.json").write_text(json.dumps(config))
    return directory


@pytest.fixture
def tiny_encoder(local_model):
    """Options of `clean` and `ingest` that embed photos quickly and without a download."""
    return {"encoder": local_model, "image_size": 32}


@pytest.fixture
def page():
    """A page in headless Chromium that must raise no error. Without chromium on PATH, Playwright uses its own build."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser, errors = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        context = browser.new_context(viewport={"width": 1280, "height": 720})
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("dialog", lambda dialog: errors.append(dialog.message))
        yield context.new_page()
        assert errors == []
