"""The sheets of an Excel workbook, as the CSV text that Excel would save."""

import csv
import datetime
import io
import warnings
from pathlib import Path
from typing import Any

from pipeline_lib.runtime.errors import InputError


def read_sheets(path: Path) -> dict[str, str]:
    """Each sheet that holds anything, by its name. A formula gives the value that was last saved with it."""
    from openpyxl import load_workbook

    sheets = {}
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # of styles that it cannot keep
            for sheet in load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()
                text = io.StringIO()
                csv.writer(text, lineterminator="\n").writerows(map(_shown, row) for row in sheet.iter_rows())
                if text.getvalue().strip(',"\n'):
                    sheets[sheet.title] = text.getvalue()
    except Exception as error:  # zip, XML and openpyxl each raise their own types
        raise InputError(path, f"it is no readable workbook ({type(error).__name__})", "Save it again.") from error
    return sheets


def _shown(cell: Any) -> str:
    """Excel takes a typed `1:15` for hours and minutes, and shows it as typed. It is given as shown."""
    value = cell.value
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        clock = f"{minutes // 60:.0f}:{minutes % 60:02.0f}"
        return f"{clock}:{seconds:06.3f}" if "s" in cell.number_format.lower() else clock
    return "" if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
