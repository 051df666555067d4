"""A log's own id of each step's episode, such as a patient's, as an extra column of bytes.

A column goes wherever its steps go: through joins, splits, eviction and files.
"""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

EPISODE_ID = "episode_id_utf8"  # the column's name

_WIDTH = 40  # bytes, which hold a UUID
_CUT = "\N{HORIZONTAL ELLIPSIS}".encode()


def as_bytes(ids: Sequence[str]) -> ndarray:
    """Those N ids as uint8 [N, 40], padded with zeros. A longer one is cut, and ends in dots."""
    encoded = [text.encode(errors="replace") for text in ids]
    fitted = [
        each if len(each) <= _WIDTH else each[: _WIDTH - len(_CUT)] + _CUT for each in encoded
    ]
    return np.array(fitted, f"S{_WIDTH}").view(np.uint8).reshape(-1, _WIDTH)


def as_texts(rows: ndarray) -> list[str]:
    """The inverse of `as_bytes`. A step that came from no log has an empty id."""
    return [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in rows]
