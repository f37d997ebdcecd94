"""Class names as text that a vision-language model can read."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

# A name that consists of these and of numbers says nothing about the images.
GENERIC_WORDS = {"class", "cls", "label", "category", "group", "type", "grade", "level", "other", "unknown", "misc"}


def _extract_words(name: str) -> str:
    """In lowercase, without punctuation and codes: n02085620-ToyTerrier becomes "toy terrier"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = [word for word in re.findall(r"[^\W_]+", spaced.lower()) if not re.fullmatch(r"[a-z]*\d+", word)]
    has_meaning = any(word not in GENERIC_WORDS and (len(word) > 1 or not word.isascii()) for word in words)
    return " ".join(words) if has_meaning else ""


def describe_classes(labels: Collection[str], descriptions: Mapping[str, str]) -> dict[str, str]:
    """The words for each of `labels` that has words of its own: from `descriptions`, or else from the label."""
    words = {label: _extract_words(label) for label in sorted(labels)}
    words |= {
        label: " ".join(re.findall(r"[^\W_]+", descriptions[label].lower())) for label in words if label in descriptions
    }
    counts = Counter(words.values())
    return {label: text for label, text in words.items() if text and counts[text] == 1}
