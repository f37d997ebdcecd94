"""Class names as evidence: their words, their file, their budget and the vision-language model."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import run_command, save_image
from PIL import Image, ImageDraw

import misift
from misift.auditing.name_budget import NAME_COST, STARTUP_COST, plan_name_budget
from misift.formats.descriptions import read_descriptions
from misift.schema.descriptions import describe_classes
from misift.scoring.class_names import calibrate_similarities, update_evidence

COLORS = {"0": (220, 30, 30), "1": (30, 170, 30), "2": (30, 30, 220), "3": (235, 225, 30)}
NAMES = ["red circle", "green circle", "blue circle", "yellow circle"]


def save_circles(root, seeds, labels=None):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        image = Image.fromarray(rng.integers(200, 256, (96, 96), "u1")).convert("RGB")
        ImageDraw.Draw(image).circle(rng.integers(36, 60, 2).tolist(), int(rng.integers(24, 34)), COLORS[str(seed % 4)])
        save_image(root / f"{(labels or {}).get(seed, seed % 4)}/{seed}.png", image)
    return root


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["n02085620-ToyTerrier", "001.Black_footed_Albatross"], ["black footed albatross", "toy terrier"]),
        (["0", "1", "class_2", "c3", "A", "n01440764"], []),
        (["defect 1", "defect 2", "good"], ["good"]),
        (["Käfer", "猫"], ["käfer", "猫"]),
        (["Ka\u0308se", "बिल्ली"], ["käse", "बिल्ली"]),
    ],
)
def test_only_distinct_words_name_a_class(labels, expected):
    assert list(describe_classes(labels, {}).values()) == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "\ufefflabel,name\r\n0,tabby cat\r\n1,dog\r\n7,absent\r\n"),
        ("a.csv", '1;"dog"\n0;tabby cat'),
        ("a.txt", "0 tabby cat\n\n1 dog\n"),
        ("a.txt", "0: tabby cat\n1: dog\n"),
        ("a.tsv", "0\ttabby cat\n1\tdog\n"),
        ("a.txt", "tabby cat\ndog\n"),
        ("a.json", '{\n\t"0": "tabby cat",\n\t"1": "dog"\n}'),
        ("a.json", '["tabby cat", "dog"]'),
        ("a.csv", "dog,1\ntabby cat,0\n"),
        ("a.csv", ",id,name,count,color\n1,0,tabby cat,500,red\n2,1,dog,9,brown\n"),
        ("a.txt", "1. dog\n0. tabby cat\n"),
        ("a.json", '{"0": ["n02123045", "tabby cat"], "1": ["n02084071", "dog"], "2": null}'),
        ("a.json", '{"tabby cat": 0, "dog": 1}'),
        ("a.yaml", "nc: 2\nnames: [tabby cat, dog]\n"),
        ("a.yaml", "0: tabby cat\n1: dog\n"),
    ],
)
def test_each_form_of_the_file_gives_the_same_descriptions(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    assert read_descriptions(tmp_path / name, ["0", "1"]) == {"0": "tabby cat", "1": "dog"}


def test_a_name_may_hold_a_line_break_or_a_number_and_a_label_may_lose_its_leading_zeros(tmp_path):
    (tmp_path / "a.txt").write_text("stop sign\n2 way traffic\ngive way\n")
    (tmp_path / "a.csv").write_text('0,"tabby\ncat"\n1,dog\n')
    assert describe_classes("01", read_descriptions(tmp_path / "a.csv", "01")) == {"0": "tabby cat", "1": "dog"}
    assert read_descriptions(tmp_path / "a.txt", ["000", "001", "002"])["001"] == "2 way traffic"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "name\ncat\ndog\n", "must pair each label"),
        ("a.json", '["unused", "cat", "dog"]', "must pair each label"),
        ("a.txt", "", "must pair each label"),
        ("a.csv", "0,cat\n0,dog\n", "twice"),
        ("a.json", '{"5": "cat"}', "none of the labels"),
        ("a.json", '{"0": {"a": "cat"}}', "to text"),
        ("a.json", '{"0": "cat"', "not valid JSON"),
    ],
)
def test_an_ambiguous_or_malformed_file_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(misift.InputError, match=message):
        read_descriptions(tmp_path / name, ["0", "1"])


@pytest.mark.parametrize("class_count", [2, 10, 1000])
@pytest.mark.parametrize("row_count", [100, 1000, 10_000, 1_000_000])
def test_by_default_at_most_a_tenth_of_the_images_are_embedded_again(row_count, class_count):
    sizes = {"row_count": row_count, "scored_count": row_count, "class_count": class_count}
    budget = plan_name_budget(**sizes, side=224, is_requested=False, is_thorough=False)
    assert (budget is not None) == (row_count >= 100 * max(class_count, 10))
    if budget:
        assert (
            STARTUP_COST + (NAME_COST + budget.class_sample_size) * class_count + budget.disputed_count
            <= row_count / 10
        )


def test_names_shift_the_log_odds_toward_the_class_that_they_favor_and_random_ones_are_not_helpful():
    sample = pd.DataFrame({"label": list("abc") * 10})
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc"))
    assert not calibrate_similarities(sample, noise).is_helpful
    calibration = calibrate_similarities(sample, noise + 6 * pd.get_dummies(sample["label"]))
    rows = pd.DataFrame({"label": "a", "suggested_label": "b", "p_mislabeled": [0.5] * 3, "p_suggested": 0.4})
    updates = update_evidence(rows, pd.DataFrame(8 * np.eye(3), columns=list("abc")), calibration)
    assert calibration.is_helpful and not calibration.misfits
    assert updates["p_mislabeled"][0] < 0.1 and (updates["p_mislabeled"][1:] > 0.75).all()
    assert updates["suggested_label"].tolist() == ["b", "b", "c"]


def test_the_model_confirms_a_wrong_label_and_reports_exchanged_names(tmp_path, tiny_encoder):
    source = save_circles(tmp_path / "source", range(80), {0: 1})
    (tmp_path / "names.txt").write_text("\n".join([*NAMES[:2], NAMES[3], NAMES[2]]))
    options = tiny_encoder | {"class_names": tmp_path / "names.txt"}
    run = misift.clean(source, tmp_path / "run", **options)
    assert run.summary["class_names"]["misfits"] == {"2": "3", "3": "2"}
    assert any("labeled '2' fit the name of '3' better" in warning for warning in run.summary["warnings"])
    samples = run.samples.set_index("id")
    assert samples.index[~samples["keep"]].tolist() == ["1/0.png"]
    assert samples.loc["1/0.png", "name_log_odds"] > 2

    misift.ingest(source, tmp_path / "store", "v1", **options)
    delivery = save_circles(tmp_path / "delivery", range(100, 116), {101: 0})
    version = misift.ingest(delivery, tmp_path / "store", "v2", append=True, **options)
    assert version.summary["class_names"]["consulted"] == 1
    assert version.samples.query("name_log_odds > 2")["id"].tolist() == ["0/101.png"]


def test_without_the_model_the_run_says_so_and_keeps_its_verdicts(tmp_path, local_model):
    source = save_circles(tmp_path / "source", range(80), {0: 1})
    (tmp_path / "names.txt").write_text("\n".join(NAMES))
    options = ["--encoder", local_model, "--image-size", 32, "--class-names", tmp_path / "names.txt"]
    process = run_command(
        "misift", "clean", source, "--out", tmp_path / "run", *options, HF_HUB_CACHE=tmp_path / "hub", HF_HUB_OFFLINE=1
    )
    assert "The class names were not used" in process.stdout
    assert json.loads((tmp_path / "run/summary.json").read_text())["verdicts"]["mislabeled"] == 1
