"""Prints the boxes that Ultralytics reads for each data.yaml argument, as JSON.

It runs in a process of its own, since importing Ultralytics patches Pillow and OpenCV.
"""

import json
import os
import sys
from pathlib import Path

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}


def load_boxes(description_path):
    from ultralytics import settings
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    settings.update({"sync": False, "datasets_dir": str(description_path.parent.parent)})
    description = check_det_dataset(description_path, autodownload=False)
    task = "pose" if "kpt_shape" in description else "detect"
    rows = []
    for split in filter(description.get, ("train", "val", "test")):
        for image in YOLODataset(description[split], data=description, task=task, augment=False).labels:
            name = Path(image["im_file"]).name
            if not len(image["cls"]):
                rows.append([name, split, "", 0, 0, 1, 1])
            for (index,), (x, y, width, height) in zip(image["cls"], image["bboxes"].tolist(), strict=True):
                label = description["names"][int(index)]
                rows.append([name, split, label, x - width / 2, y - height / 2, x + width / 2, y + height / 2])
    return rows


if __name__ == "__main__":
    print(json.dumps([load_boxes(Path(argument)) for argument in sys.argv[1:]]))
