"""Messages and tables for the terminal. Users' text is never read as markup."""

import logging

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table

console = Console(markup=False, emoji=False, highlight=False)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(
            record.getMessage(), style="yellow" if record.levelno > logging.INFO else "", soft_wrap=True
        )


def show_messages() -> None:
    """Print medshift's log messages, above any progress bar."""
    logger = logging.getLogger("medshift")
    logger.handlers, logger.propagate = [_ConsoleHandler()], False
    logger.setLevel(logging.INFO)


def print_table(table: pd.DataFrame, title: str) -> None:
    """Print a table at its full width, because a figure cut short would be a wrong one."""
    shown = Table(*map(str, table.columns), box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0))
    for row in table.itertuples(index=False):
        shown.add_row(*map(str, row))
    console.print(f"\n{title}", style="bold", soft_wrap=True)
    shown.width = console.measure(shown, options=console.options.update_width(10_000)).maximum
    console.print(shown, crop=False)
