"""The two things that a report is made of, and how each is saved."""

import base64
import io
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from medshift.files import atomic, write_text
from medshift.tables import write_table

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a line break, a bare bracket or star would be read as its argument
        "*": "{*}",
        "±": r"$\pm$",
    }
)
_MINUS = re.compile(r"(?<!\w)-(?=\d)")
# What a spreadsheet would run as a formula. A plain signed number is safe.
_FORMULA = re.compile(r"^(?=[=@]|[+-](?![\d.]+$))")


@dataclass
class Table:
    name: str
    title: str
    caption: str
    cells: pd.DataFrame  # text, ready to show

    def save(self, stem: Path, caveats: list[str]) -> None:
        cells = self.cells.assign(Note=". ".join(caveats)) if caveats else self.cells
        # Excel needs the byte-order mark to read ± as UTF-8.
        write_table(cells.map(_inert).rename(columns=_inert), stem.with_name(f"{stem.name}.csv"), "utf-8-sig")
        write_text(stem.with_name(f"{stem.name}.tex"), self._latex(caveats))

    def _latex(self, caveats: list[str]) -> str:
        header, *body = (
            " & ".join(_MINUS.sub("$-$", str(cell).translate(_LATEX)) for cell in row) + r" \\"
            for row in [self.cells.columns, *self.cells.to_numpy()]
        )
        caption = ". ".join([*caveats, self.title, self.caption]).translate(_LATEX)
        lines = [
            r"% Needs \usepackage{booktabs, adjustbox}",
            r"\begin{table}",
            rf"\centering\caption{{{caption}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{'l' * len(self.cells.columns)}}}",
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
            *(r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"),
        ]
        return "\n".join(lines) + "\n"


@dataclass
class Plot:
    name: str
    title: str
    caption: str
    figure: Figure
    data_url: str = ""

    def save(self, stem: Path, caveats: list[str]) -> None:
        """Write PDF and PNG with the caveats on them, and keep the PNG for the page."""
        if caveats:
            self.figure.suptitle(". ".join(caveats), color="#b3261e", fontsize=8, x=0.99, ha="right")
        picture = io.BytesIO()
        self.figure.savefig(picture, format="png", dpi=170)
        self.figure.set_layout_engine("none")  # laid out once is enough
        with atomic(stem.with_name(f"{stem.name}.pdf")) as partial:
            self.figure.savefig(partial, format="pdf", dpi=300, metadata={"CreationDate": None})
        with atomic(stem.with_name(f"{stem.name}.png")) as partial:
            partial.write_bytes(picture.getvalue())
        self.data_url = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"


def _inert(cell: object) -> str:
    return _FORMULA.sub("'", str(cell))
