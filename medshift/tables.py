"""The one reader and the one writer of tables."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from medshift.errors import InputError, some
from medshift.files import atomic

_SEPARATORS = ",;\t"


def read_table(path: Path, required: Sequence[str], exact_names: bool = False) -> pd.DataFrame:
    """Read a CSV file or workbook as trimmed text, indexed by the row number that a spreadsheet shows.

    The header is the first row that holds all `required` columns, which also settles the separator and
    the sheet. Column names come back in lower case with underscores, unless `exact_names`. Empty rows
    are skipped, and an empty cell is "".
    """
    closest: list[str] = []
    try:
        for rows in _readings(path):
            for number, row in enumerate(rows, start=1):
                header = [column_name(cell) for cell in row]
                if set(required) <= set(header):
                    return _body(
                        path, row if exact_names else header, dict(enumerate(rows, start=number + 1))
                    )
                closest = max(closest, header, key=lambda names: len(set(names) & set(required)))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except (OSError, csv.Error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
    missing = [column for column in required if column not in closest]
    raise InputError(f"{path} has no column {some(missing)}. Its header row must hold {some(required)}.")


def column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def write_table(table: pd.DataFrame, path: Path, encoding: str = "utf-8") -> None:
    """Write CSV atomically. Undefined values are blank."""
    if path.suffix.lower() == ".xlsx":
        raise InputError(f"{path}: tables are written as CSV. Give a name that ends in .csv.")
    with atomic(path) as partial:
        table.to_csv(partial, index=False, lineterminator="\n", encoding=encoding)


def _readings(path: Path) -> Iterator[Iterator[list[str]]]:
    """The file's rows: once for each sheet of a workbook, or once for each separator of a text file."""
    if path.suffix.lower() == ".xlsx":
        options = {"header": None, "dtype": str, "keep_default_na": False, "engine": "openpyxl"}
        for sheet in pd.read_excel(path, sheet_name=None, **options).values():
            yield iter(sheet.fillna("").to_numpy().tolist())
    else:
        text = path.read_text(encoding="utf-8-sig")
        for separator in _SEPARATORS:
            yield csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)


def _body(path: Path, header: list[str], rows: dict[int, list[str]]) -> pd.DataFrame:
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column named {some(repeated)}. Rename or remove one.")
    width = max(position for position, name in enumerate(header, start=1) if name)
    kept = {}
    for number, row in rows.items():
        cells = [cell.strip() for cell in row]
        if any(cells[width:]):
            raise InputError(
                f"{path}, row {number} has more cells than the header. "
                "Name every column, and put quotes around text that holds the separator."
            )
        # An unclosed quote swallows the rows below it, which would drop cases.
        if any(max(map(line.count, _SEPARATORS)) >= width - 1 for line in _continuation_lines(cells)):
            raise InputError(f'{path}, row {number} opens a quote (") that runs over later rows. Close it.')
        if any(cells):
            kept[number] = (cells + [""] * width)[:width]
    table = pd.DataFrame(list(kept.values()), index=list(kept), columns=header[:width], dtype=str)
    return table.drop(columns="", errors="ignore")


def _continuation_lines(cells: list[str]) -> list[str]:
    return [line for cell in cells if "\n" in cell for line in cell.split("\n")[1:]]
