"""Random datasets with known label errors. Their distribution is the decision model's prior."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from misift.synthetic.annotators import draw_labels, perceive_classes
from misift.synthetic.populations import Population, draw_population
from misift.synthetic.sampling import draw_key, draw_log_uniform

ROW_COUNT_SHARES = {(20, 150): 0.13, (150, 2500): 0.72, (2500, 8000): 0.15}
MAX_CLASS_COUNT = 150
COMMON_CLASS_COUNTS = (5, 30)
MIN_MEAN_CLASS_SIZE = 5
QUERY_PROBABILITY = 0.35
PREDICTIONS_PROBABILITY = 0.1


@dataclass(frozen=True)
class Simulation:
    embeddings: np.ndarray
    true_labels: np.ndarray
    labels: np.ndarray
    is_query: np.ndarray  # the rows of a test split or a delivery
    predictions: tuple[np.ndarray, ...] = ()  # (rows, classes) probabilities of another model


def _find_subgroup(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The indices of some `points` that lie together, on one side of their mean."""
    offsets = points - points.mean(axis=0)
    size = max(1, round(rng.uniform(0.1, 0.3) * len(points)))
    members = rng.integers(len(points), size=1)
    for _ in range(3):
        members = np.argsort(-offsets @ offsets[members].mean(axis=0))[:size]
    return members


def _hold_out_subgroups(simulation: Simulation, population: Population, rng: np.random.Generator) -> Simulation:
    """One region of some classes occurs only among the queries. It may have a style that another class also has."""
    labels = simulation.true_labels
    embeddings = simulation.embeddings.copy()
    is_query = simulation.is_query.copy()
    class_fractions = np.bincount(labels) / len(labels)
    class_count = len(class_fractions)
    has_style = rng.random() < 0.5
    for label in rng.choice(class_count, rng.integers(1, class_count // 4 + 2), replace=False, p=class_fractions):
        rows = np.flatnonzero(labels == label)
        subgroup = rows[_find_subgroup(population.other_embeddings[rows], rng)]
        is_query[subgroup] = True
        if has_style:
            style = rng.normal(0, rng.uniform(0.3, 1.8) * embeddings.std(axis=0))
            other_label = (label + rng.integers(1, class_count)) % class_count
            embeddings[subgroup] += style
            embeddings[(labels == other_label) & (rng.random(len(labels)) < rng.uniform(0, 0.7))] += style
    given_labels = labels if rng.random() < 0.4 else simulation.labels
    return replace(simulation, embeddings=embeddings, labels=given_labels, is_query=is_query)


def _convert_to_delivery(simulation: Simulation, rng: np.random.Generator) -> Simulation:
    """The queries are added to a cleaned dataset. Two or all of their class names may have been exchanged."""
    mapping = np.arange(simulation.true_labels.max() + 1)
    if rng.random() < 0.2:
        exchanged = rng.permutation(mapping)[: rng.choice([2, len(mapping)])]
        mapping[exchanged] = np.roll(exchanged, 1)
    return replace(simulation, labels=np.where(simulation.is_query, mapping[simulation.labels], simulation.true_labels))


def _add_queries(simulation: Simulation, population: Population, rng: np.random.Generator) -> Simulation:
    labels = simulation.true_labels
    embeddings = simulation.embeddings.copy()
    is_query = rng.random(len(labels)) < draw_log_uniform(rng, 0.05, 0.4)
    if rng.random() < 0.15:  # few of the classes
        is_query &= rng.random(labels.max() + 1)[labels] < 0.4
    if rng.random() < 0.2:  # another camera
        embeddings[is_query] += rng.normal(0, rng.uniform(0.2, 1) * embeddings.std(axis=0))
    simulation = replace(simulation, embeddings=embeddings, is_query=is_query)
    if rng.random() < 0.5:
        return _hold_out_subgroups(simulation, population, rng)
    return _convert_to_delivery(simulation, rng) if rng.random() < 0.6 else simulation


def simulate_dataset(rng: np.random.Generator) -> Simulation:
    row_count_range = draw_key(ROW_COUNT_SHARES, rng)
    row_count = round(draw_log_uniform(rng, *row_count_range))
    class_count_range = (1.6, MAX_CLASS_COUNT) if rng.random() < 0.75 else COMMON_CLASS_COUNTS
    class_count = round(draw_log_uniform(rng, *np.minimum(class_count_range, row_count / MIN_MEAN_CLASS_SIZE)))
    population = draw_population(row_count, class_count, rng)
    true_labels = population.labels
    perception = perceive_classes(population.other_embeddings, true_labels)
    labels = draw_labels(perception, rng)
    simulation = Simulation(population.embeddings, true_labels, labels, is_query=np.zeros(len(labels), bool))
    if rng.random() < PREDICTIONS_PROBABILITY:
        scores = perception.scores + rng.uniform(0, 0.5) * np.eye(class_count)[true_labels]
        simulation = replace(simulation, predictions=(softmax(rng.uniform(4, 16) * scores, axis=1),))
    return _add_queries(simulation, population, rng) if rng.random() < QUERY_PROBABILITY else simulation
