"""An export reads back as the rows that it must hold, or it is refused and leaves nothing."""

import pandas as pd
import pytest
from helpers import draw_photo, list_rows, rewrite_source, write_files

import misift
from misift.formats.boxes import yolo
from misift.formats.output_files import write_text
from misift.formats.python_objects import save_object


@pytest.mark.parametrize(
    "labels", [[".22 caliber"], ["a/b", "a%2Fb"], ["left_out.csv"], ["x" * 300], ["train", "test"]]
)
def test_a_class_that_a_directory_cannot_hold_is_refused_and_a_manifest_holds_it(tmp_path, labels):
    labels = [*labels, labels[0]]
    path = save_object(pd.DataFrame({"image": [draw_photo(seed) for seed in range(len(labels))], "label": labels}))
    with pytest.raises(misift.InputError, match="--format"):
        rewrite_source(path, tmp_path / "folders", config={"format": "folders"})
    export = rewrite_source(path, tmp_path / "csv", config={"format": "csv"})
    assert sorted(label for _, label, _ in list_rows(export)) == sorted(labels)


FILES = {
    "data.yaml": "train: images/train\nval: images/val\nnames: [cat, dog]",
    **{f"images/{split}/{name}.jpg": None for split in ("train", "val") for name in "ab"},
    **{f"labels/{split}/{name}.txt": "0 .5 .5 .2 .2" for split in ("train", "val") for name in "ab"},
}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 .5", "1 .5", "under another label"),
        (".2 .2", ".2 .3", "with another region"),
        ("train: images/train\nval: images/val", "train: images/val\nval: images/train", "in another split"),
        (".2 .2\n", ".2 .2\n1 .1 .1 .1 .1\n", "8 samples instead of 4"),
        ("0 .5", "zero .5", "cannot be read back"),
    ],
)
def test_a_faulty_writer_is_caught_before_anything_is_committed(tmp_path, tiny_encoder, monkeypatch, old, new, message):
    run = misift.clean(write_files(tmp_path / "source", FILES), tmp_path / "run", **tiny_encoder)
    monkeypatch.setattr(
        yolo, "write_text", lambda directory, name, text: write_text(directory, name, text.replace(old, new))
    )
    with pytest.raises(misift.InputError, match=message):
        misift.export(run, tmp_path / "export")
    assert not (tmp_path / "export").exists()
