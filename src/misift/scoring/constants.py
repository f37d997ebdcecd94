"""The tuned constants of scoring; see docs/method.md. Weak priors and resource limits are in their modules."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    # Base estimators and ensemble: tuned for held-out log loss.
    neighbor_count: int = 24
    rank_decay: float = 1.2  # the neighbor of rank r votes with weight r ** -rank_decay
    vote_floor: float = 0.0003  # the vote of a class without neighbors
    kernel_gamma: float = 0.5  # for embeddings with a mean squared norm of 1
    ridge_penalty: float = 0.1
    ridge_floor: float = 0.02  # added to the ridge prediction before its logarithm
    weight_prior_rows: float = 4000.0  # rows per unit of precision of the prior on the ensemble weights

    # Review queue and abstention.
    suspect_probability: float = 0.1  # of a wrong label, under the decision model or the transition model
    min_information: float = 0.2  # mutual information over the labels' entropy, below which embeddings are too weak

    # Outliers: tuned on MNIST with warped images, and on CIFAR-10 mixed with other photographs.
    outlier_entropy: float = 0.72  # of the neighborhood's class probabilities, relative to the maximum
    outlier_information: float = 0.3  # of the neighborhood's `mi`, relative to the typical value
    outlier_margin: float = 0.15  # of the distance score over typicality
    outlier_support: float = 0.25  # a row whose label has more support is no isolated outlier
    min_separation: float = 0.17  # an arbitrary cut through one cluster gives about this value
    full_separation: float = 0.22
    rare_ratio: float = 4.0  # a class is rare if the median row's class is this many times larger


CONSTANTS = Constants()
