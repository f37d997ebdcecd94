"""Where the images of a COCO file lie. Its `file_name` is relative to a directory that the file does not name."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict

import pandas as pd

from misift.errors import InputError
from misift.formats.boxes.annotations import list_candidate_images
from misift.formats.location import Location
from misift.schema.splits import classify_splits, is_split_name
from misift.storage.file_types import is_auxiliary_name

MAX_PROBED_NAMES = 200
GENERIC_WORDS = {
    "annotations",
    "annotation",
    "instances",
    "coco",
    "json",
    "labels",
    "default",
    "images",
    "person",
    "keypoints",
}
IMAGE_DIRECTORY_NAMES = {"images", "image", "imgs", "img", "jpegimages", "rgb", "data"}


def _list_words(path: str) -> set[str]:
    """A split's name also stands for its role, since instances_val.json may belong to valid/."""
    words = set(re.split(r"[\W_]+", path.lower())) - GENERIC_WORDS - {""}
    splits = pd.Series(list(filter(is_split_name, words)), dtype="str")
    return words | {f"role {role}" for role in classify_splits(splits)}


def _rank_directory(directory: str, annotation_name: str) -> tuple[bool, int, bool, bool]:
    is_own_directory = directory == posixpath.dirname(annotation_name)
    return (
        not is_auxiliary_name(directory) or is_own_directory,
        len(_list_words(directory) & _list_words(annotation_name)),
        is_own_directory,
        not IMAGE_DIRECTORY_NAMES.isdisjoint(directory.lower().split("/")),
    )


class ImageIndex:
    def __init__(self, location: Location) -> None:
        self.location = location
        # By composed name, since macOS decomposes accents.
        self.names = {unicodedata.normalize("NFC", name): name for name in list_candidate_images(location)}
        self.by_file_name = defaultdict(list)
        for name in self.names:
            self.by_file_name[posixpath.basename(name)].append(name)

    def _count_matches(self, names: list[str]) -> Counter[str]:
        """Per directory, how many of `names` it holds."""
        counts = Counter[str]()
        for name in names:
            for candidate in self.by_file_name.get(posixpath.basename(name), ()):
                if f"/{candidate}".endswith(f"/{name}"):
                    counts[candidate.removesuffix(name).removesuffix("/")] += 1
        return counts

    def _select_directory(self, counts: Counter[str], annotation_name: str) -> str:
        """By its name, among those that hold many of the images. One missing file must not favor another directory."""
        best_count = max(counts.values())
        ranks = {
            name: _rank_directory(name, annotation_name) for name, found in counts.items() if 2 * found >= best_count
        }
        best_rank = max(ranks.values())
        directories = sorted(name for name, rank in ranks.items() if rank == best_rank)
        if len(directories) > 1:
            raise InputError(
                f"the images of {self.location.root / annotation_name} may be those in {directories[0] or '.'} or in "
                f"{directories[1]}; name their directory with --image-directory"
            )
        return directories[0]

    def locate_images(self, file_names: list[str], annotation_name: str) -> list[str] | None:
        """The images' names below the root; None if none exists. A path may start on its author's machine."""
        paths = [unicodedata.normalize("NFC", posixpath.normpath(name.replace("\\", "/"))) for name in file_names]
        parts = [[part for part in path.split("/") if part not in ("", "..")] or [path] for path in paths]
        step = 1 + len(parts) // MAX_PROBED_NAMES
        for depth in range(max(map(len, parts)), 0, -1):
            counts = self._count_matches(["/".join(name[-depth:]) for name in parts[::step]])
            if counts:
                directory = self._select_directory(counts, annotation_name)
                names = (posixpath.join(directory, *name[-depth:]) for name in parts)
                return [self.names.get(name, name) for name in names]
        return None
