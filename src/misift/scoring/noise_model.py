"""The label noise model: a class-conditional transition matrix under a hierarchical prior.

A row that the ensemble predicts as class a may carry the label b for two reasons. Either it is of class a and was
mislabeled, with probability rate[a] * direction[a, b]; or it is of class b and looks like a, with probability
confusion[a, b]. Both have conjugate priors: rates lie near a shared rate, directions favor similar classes, and
confusion grows with the overlap of the classes. The parameters are integrated out by collapsed variational Bayes
(CVB0), so that a row is scored by the posterior predictive distribution given all other rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

from misift.scoring.candidates import Candidates, normalize_rows, sum_rows
from misift.scoring.constants import CONSTANTS
from misift.scoring.geometry import Geometry
from misift.system.parallel import map_in_threads, split_range

MIN_RELATIVE_PROBABILITY = 0.003  # a class this much less probable than the label adds nothing to the counts
RATE_PRIOR = (0.3, 6.0)  # pseudo-counts of errors and of rows: a weak prior of a few percent on the shared rate
# Of the direction prior: log concentration, logit of the weight of similar classes, log exponent of the similarity.
HYPERPRIOR_MEANS = np.array([2.3, -1.0, 0.0])
HYPERPRIOR_DEVIATIONS = np.array([3.0, 3.0, 1.0])
HYPERPARAMETER_BOUNDS = [(0, 9), (-6, 6), (-1, 3)]
HYPERPARAMETER_INTERVAL = 16  # iterations per refit
HYPERPARAMETER_SAMPLE_SIZE = 3000  # rows per refit
BLOCK_ENTRY_COUNT = 2**17
type DirectionPrior = tuple[float, np.ndarray]  # the concentration of the Dirichlet prior, and its mean per pair
type Likelihoods = tuple[Any, Any, np.ndarray]  # agreement per row; noise and confusion per entry


@dataclass(frozen=True)
class LabelLikelihoods:
    """P(given label, cause | predicted class), each as (rows, slots)."""

    is_label: np.ndarray  # the slot of the given label
    agreement: np.ndarray  # the row is of the predicted class, and labeled so
    noise: np.ndarray  # the row is of the predicted class, and mislabeled
    confusion: np.ndarray  # the row is of the labeled class, and looks like the predicted one
    noise_rate: float
    is_confirmed: np.ndarray  # (rows,) a person has confirmed the label

    def select(self, rows: slice) -> LabelLikelihoods:
        return LabelLikelihoods(
            is_label=self.is_label[rows],
            agreement=self.agreement[rows],
            noise=self.noise[rows],
            confusion=self.confusion[rows],
            noise_rate=self.noise_rate,
            is_confirmed=self.is_confirmed[rows],
        )

    @cached_property
    def total(self) -> np.ndarray:
        return self.agreement + self.noise + self.confusion

    def compute_posterior(self, probabilities: np.ndarray, sharpness: float = 1.0) -> np.ndarray:
        """P(true class | embedding, label), given the ensemble's `probabilities`.

        Annotators err most on ambiguous images, which a fit to their labels takes for class overlap. A `sharpness`
        above 1 is the inverse temperature of the true class probabilities; the rest counts as instance-dependent noise.
        """
        agreement = probabilities * self.agreement
        noise = probabilities * self.noise
        confusion = probabilities * self.confusion
        correct = sum_rows(agreement)
        total = sum_rows(agreement + noise + confusion)
        if sharpness > 1:
            min_ratio = 1e-30 ** (1 / sharpness)  # keeps the powers within the range of float32
            powers = (probabilities / probabilities.max(axis=1, keepdims=True)).clip(min_ratio)
            powers = powers ** np.float32(sharpness)
            correct = np.minimum(correct, sum_rows(normalize_rows(powers) * self.agreement))
        correct = (correct + sum_rows(confusion) / sharpness**2) / total
        correct = correct.clip(self.is_confirmed, 1)[:, None]
        errors = (noise + confusion * np.float32(1 - sharpness**-2) + 1e-35) * ~self.is_label
        return np.where(self.is_label, correct, (1 - correct) * normalize_rows(errors))


class NoiseModel:
    """The model of rows whose `labels` come from one labeling process. Each call of `fit` resumes the previous one."""

    def __init__(self, candidates: Candidates, labels: np.ndarray, verified: np.ndarray) -> None:
        """`verified` holds the true class of the rows that a person has reviewed, and -1 for the others."""
        self.candidates = candidates
        self.labels = labels
        self.class_count = candidates.class_count
        self.is_label = candidates.classes == labels[:, None]
        self.is_confirmed = verified == labels
        self.may_be_correct = (verified < 0) | (verified == labels)
        self.may_be_source = ~self.is_label & ~self.is_confirmed[:, None]  # whether a slot's class may be the true one
        is_true = candidates.classes == verified[:, None]
        has_true_class = is_true.any(axis=1)
        self.may_be_source[has_true_class] &= is_true[has_true_class]
        keys = (candidates.classes.astype(np.int64) * self.class_count + labels[:, None]).ravel()
        pair_indices, pair_keys = pd.factorize(keys)
        self.pair_indices = pair_indices.astype(np.int32).reshape(self.is_label.shape)
        self.sources, self.targets = np.divmod(pair_keys, self.class_count)  # per pair: predicted class and label
        self.hyperparameters = HYPERPRIOR_MEANS
        self.likelihoods: LabelLikelihoods | None = None

    def fit(self, probabilities: np.ndarray, geometry: Geometry, iteration_count: int) -> LabelLikelihoods:
        """`probabilities` (rows, slots) must be predicted without the rows' own labels."""
        label_probabilities = sum_rows(probabilities * self.is_label).astype(np.float64)
        min_probabilities = MIN_RELATIVE_PROBABILITY * label_probabilities * self.may_be_correct
        is_plausible = probabilities > min_probabilities[:, None]
        rows, slots = np.nonzero(is_plausible & ~self.is_label)
        entry_probabilities = probabilities[rows, slots].astype(np.float64)
        counts = _Counts(self, geometry, label_probabilities, rows, slots, entry_probabilities)
        del entry_probabilities  # several values per row; `counts` holds its own copies
        previous = self.likelihoods
        if previous:
            initial_agreement = sum_rows(previous.agreement)
            initial_noise = previous.noise[rows, slots]
            initial_confusion = previous.confusion[rows, slots]
            counts.update(
                lambda block, entries: (initial_agreement[block], initial_noise[entries], initial_confusion[entries])
            )
        else:  # start from little noise, so that it grows only where confusion cannot explain the labels
            rate = 0.01 + 0.2 * (probabilities.max(axis=1) > label_probabilities).mean()
            noise_rate = rate / (self.class_count - 1)
            counts.update(lambda _, entries: (1 - rate, noise_rate, counts.prior_confusion[counts.pairs[entries]]))
        prior = counts.compute_direction_prior(self.hyperparameters)
        for iteration in range(iteration_count):
            if iteration % HYPERPARAMETER_INTERVAL == 2:
                self.hyperparameters = counts.fit_hyperparameters(self.hyperparameters, prior)
                prior = counts.compute_direction_prior(self.hyperparameters)
            counts.update(counts.build_predictor(prior))

        agreement, entry_noise, entry_confusion = counts.predict(prior)
        pair_noise, pair_confusion = counts.predict_pairs(prior)
        noise = pair_noise.astype(np.float32)[self.pair_indices] * ~self.is_label
        confusion = pair_confusion.astype(np.float32)[self.pair_indices] * ~self.is_label
        noise[rows, slots] = entry_noise
        confusion[rows, slots] = entry_confusion
        systematic_fractions = counts.estimate_systematic_fractions().astype(np.float32)
        systematic = confusion * systematic_fractions[self.pair_indices]
        agreement = self.is_label * agreement.astype(np.float32)[:, None]
        self.likelihoods = LabelLikelihoods(
            self.is_label, agreement, noise, confusion, counts.shared_rate, self.is_confirmed
        )
        may_be_correct = self.may_be_correct[:, None]
        return replace(
            self.likelihoods,
            agreement=agreement * may_be_correct,
            noise=(noise + systematic) * self.may_be_source,
            confusion=(confusion - systematic) * may_be_correct,
        )


class _Counts:
    """The expected counts of noise and confusion. An entry is a row with a plausible class other than its label."""

    def __init__(
        self,
        model: NoiseModel,
        geometry: Geometry,
        label_probabilities: np.ndarray,
        rows: np.ndarray,
        slots: np.ndarray,
        probabilities: np.ndarray,
    ) -> None:
        self.model = model
        self.rows = rows
        self.pairs = model.pair_indices[rows, slots].astype(np.intp)
        # The probabilities under each cause, and 0 where a review has ruled that cause out.
        self.p_if_correct = label_probabilities * model.may_be_correct
        self.p_if_confused = probabilities * model.may_be_correct[rows]
        self.p_if_noisy = probabilities * model.may_be_source[rows, slots]
        block_size = 1 + BLOCK_ENTRY_COUNT * len(label_probabilities) // (len(rows) + 1)
        self.blocks = [  # of rows, and of their entries
            (block, slice(*np.searchsorted(rows, [block.start, block.stop])))
            for block in split_range(len(label_probabilities), block_size)
        ]
        self.noise = np.empty(len(rows))
        self.confusion = np.empty(len(rows))
        self.correct = np.empty(len(label_probabilities))
        similarity = geometry.similarity.tocoo()
        # Per class, the sum of the powers of its similarities. Most steps of the optimizer leave the exponent as it is.
        self.sum_similarities = cache(
            lambda exponent: np.bincount(similarity.row, similarity.data**exponent, model.class_count)
        )
        self.pair_similarity = geometry.similarity[model.sources, model.targets]
        self.overlap = geometry.overlap[model.sources, model.targets] * (model.sources != model.targets)
        class_overlap = geometry.overlap.sum(axis=1) - geometry.overlap.diagonal()
        floor = CONSTANTS.confusion_floor + geometry.error_rate
        self.minimum_confusion = floor * (class_overlap**2 + class_overlap.mean() ** 2)
        linear_term = CONSTANTS.confusion_linear * self.overlap
        quadratic_term = CONSTANTS.confusion_quadratic ** (1 - geometry.separation) * self.overlap**2
        self.prior_confusion = (linear_term + quadratic_term).clip(1e-9, 0.5)

    def update(self, predict: Callable[[slice, slice], Likelihoods]) -> None:
        """The E step: the responsibilities of each entry under the likelihoods `predict(rows, entries)`, and sums."""
        model = self.model
        pair_count = len(self.model.sources)
        class_count = self.model.class_count

        def update_block(block: tuple[slice, slice]) -> None:
            rows, entries = block
            agreement, noise, confusion = predict(rows, entries)
            noise = self.p_if_noisy[entries] * noise
            confusion = self.p_if_confused[entries] * confusion
            positions = self.rows[entries] - rows.start
            label_probabilities = self.p_if_correct[rows]
            entry_sums = np.bincount(positions, noise + confusion, len(label_probabilities))
            totals = (label_probabilities * agreement + entry_sums)[positions]
            self.noise[entries] = noise / totals
            self.confusion[entries] = confusion / totals
            self.correct[rows] = 1 - np.bincount(positions, self.noise[entries], len(label_probabilities))

        map_in_threads(update_block, self.blocks)
        self.pair_noise = np.bincount(self.pairs, self.noise, pair_count)
        self.pair_confusion = np.bincount(self.pairs, self.confusion, pair_count)
        self.class_noise = np.bincount(model.sources, self.pair_noise, class_count)
        self.true_sizes = self.class_noise + np.bincount(model.labels, self.correct, class_count)
        confusion_inflow = np.bincount(model.sources, self.pair_confusion, class_count)
        confusion_outflow = np.bincount(model.targets, self.pair_confusion, class_count)
        self.predicted_sizes = self.true_sizes + confusion_inflow - confusion_outflow
        # Each class is one observation of the shared rate, however large it is.
        weights = 1 / (self.true_sizes + CONSTANTS.rate_concentration)
        error_count = self.class_noise @ weights / weights.mean()
        row_count = self.true_sizes @ weights / weights.mean()
        pooled_rate = (error_count + RATE_PRIOR[0]) / (row_count + RATE_PRIOR[1])
        # Confusion differs between classes, so a level of disagreement that most of them exceed is noise.
        excess = (self.class_noise + confusion_inflow) / (self.predicted_sizes + 1) - self.minimum_confusion
        is_present = self.predicted_sizes >= min(1, self.predicted_sizes.max())
        common_rate = np.quantile(excess[is_present], 0.25, method="lower")
        self.shared_rate = float(max(pooled_rate, common_rate))

    def _predict_rates(self, errors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return (errors + CONSTANTS.rate_concentration * self.shared_rate) / (sizes + CONSTANTS.rate_concentration)

    def compute_direction_prior(
        self, hyperparameters: np.ndarray, pairs: np.ndarray | slice = slice(None)
    ) -> DirectionPrior:
        """The prior on the direction of errors, for `pairs`."""
        weight = expit(hyperparameters[1])
        exponent = np.exp(hyperparameters[2])
        class_count = self.model.class_count
        totals = self.sum_similarities(exponent)[self.model.sources[pairs]]
        uniform = 1 / (class_count - 1)
        similarity_weights = np.where(totals > 0, self.pair_similarity[pairs] ** exponent / totals.clip(1e-30), uniform)
        return np.exp(hyperparameters[0]), (1 - weight) * uniform + weight * similarity_weights

    def _predict_noise(
        self, prior: DirectionPrior, pairs: np.ndarray | slice, excluded: np.ndarray | float
    ) -> np.ndarray:
        """rate * direction for `pairs`, from their `prior` and the counts without the `excluded` responsibilities."""
        concentration, means = prior
        sources = self.model.sources[pairs]
        errors = (self.class_noise[sources] - excluded).clip(0)
        pair_errors = (self.pair_noise[pairs] - excluded).clip(0)
        directions = (pair_errors + concentration * means) / (errors + concentration)
        return self._predict_rates(errors, self.true_sizes[sources] - excluded) * directions

    def _predict_confusion(self, pairs: np.ndarray | slice, excluded: np.ndarray | float) -> np.ndarray:
        """The posterior mean under an exponential prior."""
        exposures = self.predicted_sizes[self.model.sources[pairs]] + 1 / self.prior_confusion[pairs]
        return ((self.pair_confusion[pairs] - excluded).clip(0) + 1) / exposures

    def build_predictor(self, prior: DirectionPrior) -> Callable[[slice, slice], Likelihoods]:
        """A function from a block's rows and entries to their leave-one-out likelihoods."""
        model = self.model
        concentration, means = prior
        pair_confusion = self._predict_confusion(slice(None), 0)
        confusion_rates = np.bincount(model.sources, pair_confusion, model.class_count).clip(0, 0.9)

        def predict(rows: slice, entries: slice) -> Likelihoods:
            labels = model.labels[rows]
            pairs = self.pairs[entries]
            sizes = (self.true_sizes[labels] - self.correct[rows]).clip(0)
            retention = 1 - self._predict_rates(self.class_noise[labels], sizes)  # of its label, by a row of the class
            agreement = retention * (1 - confusion_rates[labels])
            noise = self._predict_noise((concentration, means[pairs]), pairs, self.noise[entries])
            positions = self.rows[entries] - rows.start
            confusion = retention[positions] * self._predict_confusion(pairs, self.confusion[entries])
            return agreement, noise, confusion

        return predict

    def predict(self, prior: DirectionPrior) -> list[np.ndarray]:
        """The likelihoods of all rows and entries."""
        predict = self.build_predictor(prior)
        blocks = map_in_threads(lambda block: predict(*block), self.blocks)
        return [np.concatenate(parts) for parts in zip(*blocks, strict=True)]

    def predict_pairs(self, prior: DirectionPrior) -> tuple[np.ndarray, np.ndarray]:
        noise = self._predict_noise(prior, slice(None), 0)
        confusion = (1 - self.shared_rate) * self._predict_confusion(slice(None), 0)
        return noise, confusion

    def fit_hyperparameters(self, initial: np.ndarray, prior: DirectionPrior) -> np.ndarray:
        """The hyperparameters that maximize the labels' leave-one-out likelihood. `prior` is that of `initial`."""
        agreement, _, confusion = self.predict(prior)
        confusion_sums = np.bincount(self.rows, self.p_if_confused * confusion, len(self.p_if_correct))
        fixed_likelihoods = self.p_if_correct * agreement + confusion_sums
        # A row that is surely correct carries no information about the direction of errors.
        is_informative = self.correct < 0.99
        stride = 1 + is_informative.sum() // HYPERPARAMETER_SAMPLE_SIZE
        entries = np.flatnonzero(is_informative[self.rows] & (self.rows % stride == 0))
        rows, positions = np.unique(self.rows[entries], return_inverse=True)
        pairs = self.pairs[entries]
        excluded = self.noise[entries]
        probabilities = self.p_if_noisy[entries]

        def compute_loss(values: np.ndarray) -> float:
            trial_prior = self.compute_direction_prior(values, pairs)
            entry_noise = probabilities * self._predict_noise(trial_prior, pairs, excluded)
            noise = np.bincount(positions, entry_noise, len(rows))
            log_prior = -np.square((values - HYPERPRIOR_MEANS) / HYPERPRIOR_DEVIATIONS).sum() / 2
            return -log_prior - stride * np.log(fixed_likelihoods[rows] + noise).sum()

        options = {"maxiter": 4, "eps": 1e-3}
        return minimize(compute_loss, initial, method="L-BFGS-B", bounds=HYPERPARAMETER_BOUNDS, options=options).x

    def estimate_systematic_fractions(self) -> np.ndarray:
        """Per pair, the fraction of its confusion that is systematic mislabeling: a spike-and-slab posterior.

        Under the spike the count is geometric with the mean that overlap predicts; under the slab it is uniform.
        """
        sizes = self.predicted_sizes[self.model.sources]
        counts = self.pair_confusion
        means = np.maximum(self.prior_confusion, self.overlap) * sizes + RATE_PRIOR[0]
        log_spike = counts * np.log(means / (1 + means)) - np.log1p(means)
        log_slab = np.log(CONSTANTS.systematic_prior / (self.model.class_count - 1) / (sizes + 1))
        return expit(log_slab - log_spike) * (1 - means / (counts + 1e-9)).clip(0)
