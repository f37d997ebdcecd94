"""decisions.parquet, in a run's directory or a store. Several processes may write to it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from misift.errors import InputError
from misift.results.decisions import KEY_COLUMNS, build_decision_table, match_keys, read_decisions
from misift.results.run_files import DECISIONS_FILE, ISSUES_FILE, has_typed_decisions, write_table
from misift.system.files import lock_directory, write_atomically


@dataclass(frozen=True)
class DecisionFile:
    directory: Path

    @property
    def path(self) -> Path:
        return self.directory / DECISIONS_FILE

    def get_revision(self) -> int:
        """A number that changes with each write; 0 before the first."""
        if not self.path.exists():
            return 0
        status = self.path.stat()
        return hash((status.st_mtime_ns, status.st_ino, status.st_size))

    def read(self) -> pd.DataFrame:
        return pd.read_parquet(self.path) if self.path.exists() else build_decision_table().assign(tracked=False)

    def import_typed(self, typed: pd.DataFrame) -> None:
        """Record the result of `read_typed_decisions`."""
        if len(typed):
            self.merge(require_agreement(typed, self.read()))

    def merge(self, new: pd.DataFrame, *, is_tracked: bool = False) -> None:
        """A null `decision` removes the stored one. Tracked decisions replace all earlier tracked ones."""
        with lock_directory(self.directory):  # not the store's lock, which an ingestion holds for minutes
            stored = self.read()
            is_replaced = stored["tracked"] & is_tracked
            merged = pd.concat([stored[~is_replaced], new.assign(tracked=is_tracked)])
            merged = merged.drop_duplicates(KEY_COLUMNS, keep="last").dropna(subset="decision")
            merged = merged.sort_values(KEY_COLUMNS, ignore_index=True)
            if not merged.equals(stored):
                with write_atomically(self.path) as staging_path:
                    write_table(merged, staging_path)


def read_typed_decisions(directory: Path, read_table: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """The decisions in the issues.csv in `directory`, with its `path`. `read_table` gives its verdicts."""
    path = directory / ISSUES_FILE
    decisions = read_decisions(path, [read_table()]) if has_typed_decisions(directory) else build_decision_table()
    return decisions.assign(path=str(path))


def require_agreement(typed: pd.DataFrame, recorded: pd.DataFrame) -> pd.DataFrame:
    """The `typed` decisions that are not yet `recorded`. Neither kind is known to be newer, so they must agree."""
    outcomes = pd.concat([typed, recorded]).drop_duplicates([*KEY_COLUMNS, "decision", "new_label"])
    conflicts = outcomes[outcomes.duplicated(KEY_COLUMNS, keep=False)].sort_values(KEY_COLUMNS, kind="stable")
    if len(conflicts):
        first, second = conflicts.head(2).to_dict("records")
        typed_text = f"{first['decision']} {first['new_label']}".strip()
        other_text = f"{second['decision']} {second['new_label']}".strip()
        raise InputError(
            f"{first['path']} says {typed_text!r} for the content_id {first['content_id']}, but {other_text!r} was "
            "decided elsewhere; clear that cell, or pass the file to misift review to use its decisions"
        )
    return typed[~match_keys(typed, recorded)].drop(columns="path")
