"""Prints texts side by side."""

import itertools
import re
import shutil
import unicodedata
from collections.abc import Sequence

GUTTER = " | "
MIN_WIDTH = 24


def print_columns(columns: Sequence[Sequence[str]]) -> None:
    """Each column has the same number of cells, with rules between them.

    Columns that do not fit in the terminal go on below.
    """
    room = shutil.get_terminal_size((100, 24)).columns + len(GUTTER)
    count = max(1, min(len(columns), room // (MIN_WIDTH + len(GUTTER))))
    width = max(MIN_WIDTH, room // count - len(GUTTER))
    for index, band in enumerate(itertools.batched(columns, count, strict=False)):
        if index:
            print()
        for row, cells in enumerate(zip(*band, strict=True)):
            if row:
                print("-+-".join(["-" * width] * len(band)))
            for lines in itertools.zip_longest(*(_wrap(c, width) for c in cells), fillvalue=""):
                print(GUTTER.join(line + " " * (width - _width(line)) for line in lines).rstrip())


def _wrap(text: str, width: int) -> list[str]:
    """Unlike textwrap, it knows that some characters are two cells wide."""
    lines = []
    for paragraph in text.expandtabs(4).split("\n"):
        line = ""
        for word in re.findall(r" *[^ ]+", "".join(map(_visible, paragraph))):
            if line and _width(line + word) > width:
                lines.append(line)
                line, word = "", word.lstrip(" ")
            for character in word:
                if _width(line + character) > width:
                    lines.append(line)
                    line = ""
                line += character
        lines.append(line)
    return lines


def _visible(character: str) -> str:
    """A model's text must not be able to command the terminal."""
    return ascii(character)[1:-1] if unicodedata.category(character) == "Cc" else character


def _width(text: str) -> int:
    shown = [each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf")]
    return len(shown) + sum(unicodedata.east_asian_width(each) in "WF" for each in shown)
