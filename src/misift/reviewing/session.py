"""The state behind the review server: decisions on disk, and scores that follow them in the background."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from misift.auditing.rescoring import rescore_samples
from misift.errors import InputError
from misift.results.decisions import KEY_COLUMNS, REASONS, apply_decisions, build_decision_table, compute_keys
from misift.results.export_plan import plan_export
from misift.results.review_queue import list_open_issues, rank_rescored_issues
from misift.reviewing.embedding_map import compute_map
from misift.reviewing.page_data import build_page_data, encode_categories, encode_exclusions, encode_scores
from misift.store.runs import Run


class Change(BaseModel):
    """A decision from the front end. Without `decision`, the sample's decision is removed."""

    row: int
    decision: str | None = None
    newLabel: str = ""
    bulk: bool = False


class ReviewSession:
    def __init__(self, run: Run, load_embeddings: Callable[[], np.ndarray]) -> None:
        self.run = run
        self.keys = compute_keys(run.table)
        self.is_readable = (run.table["verdict"] != "unreadable").to_numpy()
        self.issues = list_open_issues(run.table.assign(reviewed=""))
        self.page_data = build_page_data(run.dataset, run.table, run.table, self.issues.index, run.protected_classes)
        self.scores: tuple[int, dict[str, Any] | None] = 0, None  # the revision of the decisions behind them
        self.error = ""
        self.has_changes = threading.Event()
        self.embeddings = Future[np.ndarray]()
        threading.Thread(target=self._rescore_continuously, args=[load_embeddings], daemon=True).start()

    def _rescore_continuously(self, load_embeddings: Callable[[], np.ndarray]) -> None:
        try:
            embeddings = load_embeddings()
            self.embeddings.set_result(embeddings)
            # A run keeps no predictions, and scores without them would be worse than the audit's.
            can_rescore = self.run.table["label"].nunique() > 1 and not self.run.summary.get("has_predictions")
            while can_rescore and self.has_changes.wait():
                self.has_changes.clear()
                revision = self.run.decision_file.get_revision()
                if revision != self.scores[0]:
                    self.scores = revision, self._compute_scores(embeddings)
        except Exception as error:  # the review goes on with the audit's own scores
            self.error = f"Rescoring has stopped: {error}. Decisions are still saved."
            if not self.embeddings.done():
                self.embeddings.set_exception(InputError(f"the embeddings cannot be loaded: {error}"))

    def _compute_scores(self, embeddings: np.ndarray) -> dict[str, Any]:
        """The result of `encode_scores` under the decisions recorded so far."""
        settings = self.run.summary["settings"]
        reviewed = apply_decisions(self.run.table, self.run.read_decisions())
        columns = rescore_samples(self.run.dataset, reviewed, embeddings, k=settings["k"])
        rescored = self.run.table.assign(**columns)
        queue = rank_rescored_issues(rescored, self.issues.index)
        return encode_scores(rescored, queue)

    def require_row(self, row: int) -> None:
        if not 0 <= row < len(self.keys):
            raise InputError(f"row must be between 0 and {len(self.keys) - 1} (found: {row})")

    def record_changes(self, changes: Sequence[Change]) -> None:
        labels = set(self.page_data["labels"])
        for change in changes:
            self.require_row(change.row)
            if change.decision not in (None, *REASONS) or (change.decision == "relabel") != (change.newLabel in labels):
                raise InputError(f"invalid decision {change.decision!r} with the label {change.newLabel!r}")
        keys = self.keys.iloc[[change.row for change in changes]].to_dict("records")
        records = [
            key | {"decision": change.decision, "new_label": change.newLabel, "bulk": change.bulk}
            for key, change in zip(keys, changes, strict=True)
        ]
        self.run.decision_file.merge(build_decision_table(records))

    def get_state(self, known_revisions: dict[str, str]) -> dict[str, Any]:
        """The decisions and the scores, each only if its revision differs from that in `known_revisions`."""
        score_revision, scores = self.scores
        revision = self.run.decision_file.get_revision()
        revisions = {"decisions": str(revision), "scores": str(score_revision)}
        state: dict[str, Any] = {"revisions": revisions, "error": self.error}
        if revision != score_revision:
            self.has_changes.set()
        if known_revisions.get("scores") != revisions["scores"]:
            state["scores"] = scores
        if known_revisions.get("decisions") != revisions["decisions"]:
            decisions = self.run.read_decisions()
            rows = self.key_index.get_indexer(pd.MultiIndex.from_frame(decisions[KEY_COLUMNS]))
            entries = decisions.rename(columns={"new_label": "newLabel", "content_id": "contentId"})[rows >= 0]
            entries = entries[["decision", "newLabel", "bulk", "contentId"]].to_dict("records")
            state["decisions"] = list(zip(rows[rows >= 0].tolist(), entries, strict=True))
            if self.run.dataset.kind.has_regions:  # a decision on one region can change the export of the others
                plan = plan_export(apply_decisions(self.run.table, decisions), protect=self.run.protected_classes)
                state["exclusions"] = encode_categories(encode_exclusions(plan))
        return state

    @cached_property
    def key_index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(self.keys[KEY_COLUMNS])

    @cached_property
    def squared_norms(self) -> np.ndarray:
        embeddings = self.embeddings.result()
        return np.where(self.is_readable, np.einsum("ij,ij->i", embeddings, embeddings), np.inf)

    def find_similar(self, row: int, count: int) -> list[int]:
        self.require_row(row)
        embeddings = self.embeddings.result()
        distances = self.squared_norms - 2 * (embeddings @ embeddings[row])
        distances[row] = np.inf
        nearest = np.argpartition(distances, min(count, len(distances) - 1))[:count]
        return [int(index) for index in nearest[np.argsort(distances[nearest])] if np.isfinite(distances[index])]

    @cached_property
    def map_coordinates(self) -> dict[str, list[int]]:
        """-1 for an unreadable sample."""
        coordinates = np.full((len(self.keys), 2), -1)
        embeddings = self.embeddings.result()
        readable_embeddings = embeddings if self.is_readable.all() else embeddings[self.is_readable]
        coordinates[self.is_readable] = compute_map(readable_embeddings)
        return {"x": coordinates[:, 0].tolist(), "y": coordinates[:, 1].tolist()}
