"""Review decisions: parsed from a spreadsheet, and applied over the verdicts.

A decision belongs to an image under its given label, so it survives renames and lapses when either changes.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from misift.errors import InputError
from misift.formats.text import normalize_column_name, read_delimited
from misift.results.handoff_formats import read_exported_decisions
from misift.results.spreadsheets import unescape_formulas
from misift.schema.labels import cast_labels, format_labels, normalize_cell
from misift.schema.samples import LEAK_REASON, has_issue

KEY_COLUMNS = ["content_id", "label", "copy"]  # `copy` numbers the rows that agree in the other two
DTYPES = {"content_id": "str", "label": "str", "copy": "int64", "decision": "str", "new_label": "str", "bulk": "bool"}
REASONS = {"keep": "kept in review", "drop": "dropped in review", "relabel": "relabelled in review"}
type SampleIndex = dict[str, dict[str, list[dict]]]  # "contentid" or "id" -> value -> samples


def build_decision_table(records: Sequence[dict] = ()) -> pd.DataFrame:
    return pd.DataFrame(list(records), columns=list(DTYPES)).astype(DTYPES)


def compute_keys(table: pd.DataFrame) -> pd.DataFrame:
    keys = table[["content_id"]].assign(label=format_labels(table["label"]))
    order = table.assign(is_copy=table["verdict"] == "duplicate").sort_values(["is_copy", "id"], kind="stable").index
    return keys.assign(copy=keys.loc[order].groupby(["content_id", "label"]).cumcount())


def match_keys(decisions: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """The mask of `decisions` about a sample on which `others` decide too."""
    return pd.MultiIndex.from_frame(decisions[KEY_COLUMNS]).isin(pd.MultiIndex.from_frame(others[KEY_COLUMNS]))


def read_decisions(path: Path, tables: Sequence[pd.DataFrame], *, is_tracked: bool = False) -> pd.DataFrame:
    """The decisions in a CSV, validated against the verdict `tables`, newest first. One invalid row rejects the file.

    A tracked file is read again for later versions, so an id alone must identify one image in all `tables`.
    """
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    if path.suffix.lower() == ".json":
        sheet = read_exported_decisions(path).rename(columns=normalize_column_name)
    else:
        sheet, _ = read_delimited(path, ["decision"])
        sheet = sheet.rename(columns=normalize_column_name).apply(unescape_formulas)
    if "decision" not in sheet or not {"contentid", "id"} & set(sheet):
        raise InputError(f"{path} needs the columns decision, and content_id or id (found: {', '.join(sheet.columns)})")
    if "id" in sheet:  # macOS stores file names in NFD, and people type NFC
        sheet["id"] = sheet["id"].str.normalize("NFC")
    rows = [row for row in sheet.to_dict("records") if (row["decision"] + row.get("newlabel", "")).strip()]
    if not rows:
        return build_decision_table()
    if not tables:
        raise InputError(f"{path} holds decisions, but there are no samples yet to apply them to")
    samples = pd.concat(
        compute_keys(table).assign(
            id=table["id"].str.normalize("NFC"),
            suggestion=format_labels(table["suggested_label"]),
            age=age,
            verdict=table["verdict"],
        )
        for age, table in enumerate(tables)
    )
    labels = set(samples["label"]) - {""}
    index: SampleIndex = {"contentid": {}, "id": {}}
    content_ids = {row.get("contentid", "").strip().lower() for row in rows}
    sample_ids = {row.get("id") for row in rows}
    is_referenced = samples["content_id"].isin(content_ids) | samples["id"].isin(sample_ids)
    for sample in samples[is_referenced].to_dict("records"):
        index["contentid"].setdefault(sample["content_id"], []).append(sample)
        index["id"].setdefault(sample["id"], []).append(sample)

    decisions: dict[tuple, dict] = {}
    for row in rows:
        try:
            sample = _find_sample(row, index, is_tracked)
            decision = _parse_decision(row, sample, labels)
            key = tuple(sample[name] for name in KEY_COLUMNS)
            if decisions.setdefault(key, decision) != decision:
                raise InputError("another row holds a different decision for the same sample")
        except InputError as error:
            name = row.get("id") or row.get("contentid")
            raise InputError(f"{path}, sample {name!r}: {error}. No decision was applied") from None
    return build_decision_table([dict(zip(KEY_COLUMNS, key, strict=True)) | value for key, value in decisions.items()])


def _find_sample(row: dict[str, str], index: SampleIndex, is_tracked: bool) -> dict:
    content_id = row.get("contentid", "").strip().lower()
    sample_id = row.get("id", "")
    matches = index["contentid"].get(content_id) if content_id else index["id"].get(sample_id)
    if not matches:
        raise InputError(f"unknown content_id {content_id!r}" if content_id else "unknown id")
    if "label" in row:
        exact_matches = [match for match in matches if match["label"] == row["label"]]
        normalized_label = normalize_cell(row["label"])
        matches = exact_matches or [match for match in matches if normalize_cell(match["label"]) == normalized_label]
        if not matches:
            raise InputError(f"it never had the label {row['label']!r}; leave that column as it was, and use new_label")
    content_ids = {match["content_id"] for match in matches if is_tracked or match["age"] == matches[0]["age"]}
    if len(content_ids) > 1:
        raise InputError("that id names more than one image; add the content_id column, as in issues.csv")
    # Among copies the id selects one. Without a matching id it is the last copy, which is the flagged one.
    return min(
        matches,
        key=lambda match: (normalize_cell(match["id"]) != normalize_cell(sample_id), match["age"], -match["copy"]),
    )


def _parse_decision(row: dict[str, str], sample: dict, labels: set[str]) -> dict:
    decision = row["decision"].strip().lower()
    label = row.get("newlabel", "")
    if decision not in REASONS:
        raise InputError(f"the decision must be keep, drop or relabel (found: {row['decision']!r})")
    if decision != "relabel" and label.strip():
        raise InputError(f"new_label {label!r} needs the decision relabel (found: {decision})")
    if decision == "relabel":
        label = label if label.strip() else sample["suggestion"]
        if label in labels:
            matches = [label]
        else:
            matches = [name for name in labels if normalize_cell(name) == normalize_cell(label)]
        if len(matches) != 1:
            raise InputError(f"unknown label {label!r} (known: {', '.join(sorted(labels)[:20])})")
        # To a copy, `keep` would mean more than that its label is right: it would export a leak.
        is_confirmed = matches[0] == sample["label"] and sample["verdict"] != "duplicate"
        decision, label = ("keep", "") if is_confirmed else (decision, matches[0])
    return {
        "decision": decision,
        "new_label": label,
        "bulk": row.get("bulk", "").strip().lower() in ("true", "yes", "1"),
    }


def _match_decisions(keys: pd.DataFrame, decisions: pd.DataFrame) -> pd.DataFrame:
    """The decision for each row of `keys`.

    Identical samples are renumbered when one is removed. If a person kept one of them and dropped the rest, those that
    remain must not all inherit a drop, so the first takes the decision of the one that was kept.
    """
    matched = keys.merge(decisions, "left", KEY_COLUMNS).set_axis(keys.index)
    image_columns = ["content_id", "label"]
    image_keys = [keys[name] for name in image_columns]
    are_all_dropped = matched["decision"].eq("drop").groupby(image_keys).transform("all")
    may_inherit = are_all_dropped & (keys["copy"] == 0)
    kept = decisions[decisions["decision"] != "drop"].drop_duplicates(image_columns).drop(columns="copy")
    inherited = keys[may_inherit].reset_index(names="row").merge(kept, on=image_columns).set_index("row")
    return pd.concat([matched.drop(index=inherited.index), inherited]).loc[keys.index]


def apply_decisions(table: pd.DataFrame, *decision_tables: pd.DataFrame) -> pd.DataFrame:
    """The verdicts after review, with the columns reviewed, bulk and is_relabeled. Later tables take precedence."""
    decisions = pd.concat(decision_tables).drop_duplicates(KEY_COLUMNS, keep="last")
    if decisions.empty:
        return table.assign(reviewed="", bulk=False, is_relabeled=False)
    return resolve_verdicts(table, _match_decisions(compute_keys(table), decisions))


def resolve_verdicts(table: pd.DataFrame, matched: pd.DataFrame) -> pd.DataFrame:
    """`matched` has each row's decision, new_label and bulk; all are null for a row without a decision."""
    reviewed = matched["decision"].fillna("")
    # A decision about the label does not resolve a leak. Only `keep` on a leak with an undisputed label does.
    is_disputed = (table["verdict"] != "duplicate") | has_issue(table, "label_suspect", "label_conflict")
    is_label_decision = (reviewed == "relabel") | ((reviewed == "keep") & is_disputed)
    remains_leak = has_issue(table, "leak") & is_label_decision
    is_kept = (reviewed == "keep") & ~remains_leak
    is_relabeled = (reviewed == "relabel") & ~remains_leak
    verdicts = table["verdict"].mask(is_kept, "ok").mask(is_relabeled & table["label"].notna(), "mislabeled")
    suggestions = format_labels(table["suggested_label"]).mask(reviewed == "relabel", matched["new_label"])
    return table.assign(
        reviewed=reviewed,
        bulk=matched["bulk"].eq(True),
        is_relabeled=is_relabeled,
        verdict=verdicts.mask(remains_leak, "duplicate"),
        reason=reviewed.map(REASONS).fillna(table["reason"]).mask(remains_leak, LEAK_REASON).astype("str"),
        keep=table["keep"].mask(reviewed != "", is_kept),
        suggested_label=cast_labels(suggestions, table["label"]),
    )
