"""The tuned constants of scoring; see docs/method.md. Weak priors and resource limits are in their modules."""

from dataclasses import dataclass


@dataclass
class Constants:
    # Base estimators and ensemble: tuned for held-out log loss.
    neighbor_count: int = 24
    rank_decay: float = 1.2  # the neighbor of rank r votes with weight r ** -rank_decay
    vote_floor: float = 0.0003  # the vote of a class without neighbors
    kernel_gamma: float = 0.5  # for embeddings with a mean squared norm of 1
    ridge_penalty: float = 0.1
    ridge_floor: float = 0.02  # added to the ridge prediction before its logarithm
    weight_prior_rows: float = 4000.0  # rows per unit of precision of the prior on the ensemble weights

    # Noise model: tuned for wrong decisions.
    rate_concentration: float = 3000.0  # pseudo-observations that tie a class's noise rate to the shared rate
    # The prior mean of inherent confusion is linear * overlap + quadratic * overlap ** 2.
    confusion_linear: float = 0.05
    confusion_quadratic: float = 60.0  # for overlapping classes; it falls to 1 with their separation
    confusion_floor: float = 0.5  # plus the error rate, times the squared overlaps: confusion that is never noise
    systematic_prior: float = 0.02  # the probability that a class is systematically given another's label
    errors_per_disagreement: float = 0.75  # the ensemble's true error rate per disagreement of two base estimators
    errors_per_boundary: float = 2.5  # and per squared fraction of rows near a class boundary
    min_separation: float = 0.17  # an arbitrary cut through one cluster gives about this value
    full_separation: float = 0.22
    half_noise_rate: float = 0.002  # the noise rate at which half of the instance-dependent noise is assumed

    # Review queue and abstention.
    hidden_noise_fraction: float = 0.1  # of inherent confusion: the labels cannot rule out that it is noise
    suspect_probability: float = 0.25  # of noise or inherent confusion
    min_information: float = 0.45  # mutual information over the labels' entropy, below which embeddings are too weak
    rare_ratio: float = 4.0  # a class is rare beside one that is this many times larger

    # Outliers: tuned on MNIST with warped images, and on CIFAR-10 mixed with other photographs.
    outlier_entropy: float = 0.72  # of the neighborhood's class probabilities, relative to the maximum
    outlier_information: float = 0.3  # of the neighborhood's `mi`, relative to the typical value
    outlier_margin: float = 0.15  # of the distance score over typicality


CONSTANTS = Constants()
