"""Figures as a reader wants them."""

import math
import os
import re
from collections.abc import Sequence

import numpy as np


def length(value: float) -> str:
    """Three significant digits, with no exponent."""
    if not math.isfinite(value):
        return "none"
    if abs(value) < 1e-7:  # too many zeros to count
        return f"{round(value, 13) or 0:.1g}"
    return np.format_float_positional(value, 3, unique=False, fractional=False, trim="-")


def headline(success: bool) -> str:
    return "Aligned" if success else "No reliable alignment"


def without_shared_folder(names: Sequence[str]) -> list[str]:
    folder = re.sub(r"[^/\\]*\Z", "", os.path.commonprefix(names))  # noqa: RUF071 (a name need not be a path)
    return [name.removeprefix(folder) for name in names]


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
