import re

import pytest
from helpers import ROOT, flip, make_blobs

from benchmarks import __main__ as command
from benchmarks import review


def test_every_section_has_its_marker_in_the_manual():
    markers = set(re.findall(r"<!-- ([\w-]+) -->", (ROOT / "docs/benchmarks.md").read_text()))
    assert markers - {"end"} == set(command.SECTIONS)


def test_a_simulated_review_of_separated_classes_views_little_more_than_the_errors():
    embeddings, true_labels = make_blobs(600)
    labels = flip(true_labels, 0.2)
    error_count = (labels != true_labels).sum()
    for view_count in review._simulate_review(embeddings, labels, true_labels):
        assert view_count == pytest.approx(review.RECALL * error_count, rel=0.05)
