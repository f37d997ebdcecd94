"""Excel workbooks, read and written as tables of text."""

import io
from pathlib import Path

import pandas as pd

from misift.errors import InputError

EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_EXCEL_ROWS = 1_048_575


def read_sheets(path: Path) -> dict[str, str]:
    """The sheets that hold cells, each as CSV text."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(
            io.BytesIO(path.read_bytes()), None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except (CalamineError, ValueError) as error:
        raise InputError(f"{path} is damaged, encrypted or not a workbook ({error})") from error
    return {name: sheet.to_csv(index=False, header=False) for name, sheet in sheets.items() if not sheet.empty}


def encode_workbook(table: pd.DataFrame) -> bytes:
    """Text stays text, and never becomes a formula or a link. A column of plain numbers is written as numbers."""
    if len(table) > MAX_EXCEL_ROWS:
        raise InputError(f"a sheet holds {MAX_EXCEL_ROWS:,} rows (found: {len(table):,}); export with --format csv")
    numeric = [
        name
        for name in table
        if table[name].astype("str").str.fullmatch(r"(-?(0|[1-9]\d{0,8})(\.\d{0,8}[1-9])?)?").all()
    ]
    options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
    with pd.ExcelWriter(file := io.BytesIO(), "xlsxwriter", engine_kwargs=options) as writer:
        table.assign(**{name: pd.to_numeric(table[name]) for name in numeric}).to_excel(writer, index=False)
    return file.getvalue()
