"""Class names as text that a vision-language model can read."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping

# A name that consists of these and of numbers says nothing about the images.
GENERIC_WORDS = {"class", "cls", "label", "category", "group", "type", "grade", "level", "other", "unknown", "misc"}


def _split_words(text: str) -> list[str]:
    """In lowercase, without punctuation and symbols."""
    characters = unicodedata.normalize("NFC", text).lower()
    return "".join(" " if unicodedata.category(character)[0] in "PS" else character for character in characters).split()


def _extract_words(name: str) -> str:
    """Without codes: n02085620-ToyTerrier becomes "toy terrier"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = [word for word in _split_words(spaced) if not re.fullmatch(r"[a-z]*\d+", word)]
    has_meaning = any(word not in GENERIC_WORDS and (len(word) > 1 or not word.isascii()) for word in words)
    return " ".join(words) if has_meaning else ""


def describe_classes(labels: Collection[str], descriptions: Mapping[str, str]) -> dict[str, str]:
    """The words for each of `labels` that has words of its own: from `descriptions`, or else from the label."""
    words = {label: _extract_words(label) for label in sorted(labels)}
    words |= {label: " ".join(_split_words(descriptions[label])) for label in words if label in descriptions}
    counts = Counter(words.values())
    return {label: text for label, text in words.items() if text and counts[text] == 1}
