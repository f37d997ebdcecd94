import numpy as np
import pandas as pd
import pytest
from helpers import (
    draw_photo,
    run_command,
    save_class_directories,
    save_image,
    save_photos,
    write_files,
)
from PIL import Image, ImageFilter

import misift
from misift.config import EncoderConfig
from misift.encoders import pretrained, vae
from misift.encoders.factory import SMALL_MODEL, select_pretrained


def make_photos(count, side=48):
    """Blurred noise in one of two tints, and the tints."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    noise = rng.integers(0, 256, (count, 6, 6, 3)) * np.array([[1, 0.3, 0.3], [0.3, 0.3, 1]])[labels, None, None]
    return [
        np.asarray(Image.fromarray(image).resize((side, side)).filter(ImageFilter.SMOOTH))
        for image in noise.astype("u1")
    ], labels


def test_a_local_model_finds_duplicate_blank_and_truncated_files_among_large_photos(tmp_path, local_model):
    images, labels = make_photos(40, 400)
    root = tmp_path / "source"
    save_class_directories(root, images, labels)
    Image.fromarray(images[2]).resize((300, 300)).save(root / "0/smaller.jpg", quality=60)
    Image.fromarray(images[4]).save(root / "0/0004.png", "JPEG")
    Image.open(root / "0/0004.png").save(root / "0/same.BMP")
    Image.new("RGB", (50, 30), "white").save(root / "1/blank.png")
    (root / "1/truncated.png").write_bytes((root / "1/0001.png").read_bytes()[:500])
    result = misift.clean(root, tmp_path / "run", encoder=local_model, image_size=64)
    table = result.samples.set_index("id")
    assert table.loc["0/smaller.jpg", "keep"] and table.loc["0/0002.png", "keep"]
    assert table.loc["0/smaller.jpg", "duplicate_group"] == table.loc["0/0002.png", "duplicate_group"]
    assert sorted(table.loc[["0/0004.png", "0/same.BMP"], "verdict"]) == ["duplicate", "ok"]
    assert table.loc[["1/blank.png", "1/truncated.png"], "verdict"].tolist() == ["corrupted", "unreadable"]
    assert (result.summary["kept"], result.summary["duplicate_groups"]) == (41, 2)


def test_an_unloadable_model_raises_an_error_that_suggests_the_vae(tmp_path):
    with pytest.raises(misift.InputError, match="--encoder vae"):
        misift.clean(make_photos(10), tmp_path / "run", encoder=tmp_path)
    assert not (tmp_path / "run").exists()


def test_color_images_use_the_default_model_and_embeddings_are_batch_independent(tmp_path):
    files = pretrained.fetch_model_files(SMALL_MODEL)
    images, labels = make_photos(12)
    summary = misift.ingest((images, labels), tmp_path / "store", "v1").summary
    assert (summary["encoder"]["name"], summary["encoder"]["precision"]) == (SMALL_MODEL, "int8")
    quantized = pretrained.PretrainedEncoder(next((tmp_path / "store/encoders").glob("[!.]*")))
    pixels = np.stack([quantized.preprocess(Image.fromarray(image)) for image in images[:4]])
    np.testing.assert_array_equal(quantized.encode(pixels)[2], quantized.encode(pixels[2:3])[0])
    spec = select_pretrained(EncoderConfig(precision="float32"))
    pretrained.export_encoder(tmp_path, spec, files, "cpu")
    assert (quantized.encode(pixels) * pretrained.PretrainedEncoder(tmp_path).encode(pixels)).sum(axis=1).min() > 0.9


@pytest.mark.parametrize("channels", [1, 3, 6])
def test_the_vae_is_seeded_and_accepts_any_channel_count(tmp_path, monkeypatch, channels):
    monkeypatch.setattr(vae, "MIN_STEPS", 20)
    pixels, embeddings = np.random.default_rng(0).integers(0, 256, (30, channels, 16, 16), np.uint8), []
    for seed in (0, 0, 1):
        vae.fit_vae(pixels, tmp_path, latent=5, seed=seed)
        embeddings.append(vae.VaeEncoder(tmp_path).encode(pixels))
    np.testing.assert_array_equal(embeddings[0], embeddings[1])
    assert embeddings[0].shape == (30, 5) and not np.allclose(embeddings[0], embeddings[2])
    np.testing.assert_array_equal(vae.VaeEncoder(tmp_path).encode(pixels[7:8])[0], embeddings[2][7])


def test_a_first_run_downloads_the_default_model_whatever_the_hubs_timeouts(tmp_path):
    save_photos(tmp_path / "photos", range(24))
    save_image(tmp_path / "photos/green/wrong.jpg", draw_photo(100, 0))
    caches = {"HF_HUB_CACHE": tmp_path / "hub", "MISIFT_CACHE_DIR": tmp_path / "cache"}
    timeouts = {"HF_HUB_ETAG_TIMEOUT": 1_500_000_000, "HF_HUB_DOWNLOAD_TIMEOUT": 1_500_000_000}
    run_command("misift", "clean", tmp_path / "photos", "--out", tmp_path / "run", **caches, **timeouts)
    assert list((tmp_path / "hub").glob("*/snapshots/*/model.safetensors"))
    assert pd.read_parquet(tmp_path / "run/samples.parquet").query("not keep")["id"].tolist() == ["green/wrong.jpg"]


@pytest.mark.parametrize(("image_size", "expected"), [(None, 48), (32, 32)])
def test_a_model_that_was_saved_with_its_own_image_size_loads(tmp_path, image_size, expected):
    import timm
    from safetensors.torch import save_file

    model = timm.create_model("test_vit", num_classes=3, img_size=48)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    config = {"architecture": "test_vit", "num_classes": 3, "model_args": {"img_size": 48}}
    write_files(tmp_path, {"config.json": config | {"pretrained_cfg": model.pretrained_cfg}})
    run = misift.clean(make_photos(6), tmp_path / "run", encoder=tmp_path, image_size=image_size)
    assert run.summary["encoder"]["side"] == expected
