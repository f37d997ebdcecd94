"""CSV files for spreadsheets, in which no text can act as a formula."""

from pathlib import Path

import pandas as pd

FORMULA_PATTERN = r"[\s']*[=+\-@]"  # includes leading apostrophes, so that escaping is reversible


def write_spreadsheet(table: pd.DataFrame, path: Path) -> None:
    table = table.copy()
    for name in table.select_dtypes(["str", "object"]):
        text = table[name].astype("str")
        table[name] = text.mask(text.str.match(FORMULA_PATTERN, na=False), "'" + text)
    content = table.to_csv(index=False, lineterminator="\r\n", float_format="%.4f").encode("utf-8-sig")
    path.write_bytes(content)


def unescape_formulas(text: pd.Series) -> pd.Series:
    return text.mask(text.str.match("'" + FORMULA_PATTERN), text.str[1:])
