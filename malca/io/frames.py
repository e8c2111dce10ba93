"""What a file says about the frame that its coordinates are in."""

import re
from dataclasses import dataclass

_COMMON_DEGREE_CODES = {4167, 4258, 4267, 4269, 4283, 4326, 4490, 4612, 4617, 4674, 4937, 4979, 6318, 6668, 7844}
_NAMES_A_SYSTEM = re.compile(
    r"(?<![a-z])(epsg|crs|srs|utm|wgs ?84|projection|coordinate.system)(?![a-z])|\+proj=|(proj|geog|compd_)cr?s\[",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class CoordinateSystem:
    """A map's coordinate reference system.

    Attributes:
        text: WKT, or a code such as ``EPSG:32632``; empty if only GeoTIFF keys describe it.
        las_records: the user, number, description and bytes of each LAS record that states it.
        keys_say_degrees: whether GeoTIFF keys among those call it geographic.
    """

    text: str = ""
    las_records: tuple[tuple[str, int, str, bytes], ...] = ()
    keys_say_degrees: bool = False

    @property
    def epsg(self) -> int | None:
        """The code, if that is all the text."""
        match = re.fullmatch(r"\s*EPSG:+(\d+)\s*", self.text, re.IGNORECASE)
        return int(match[1]) if match else None

    @property
    def is_in_degrees(self) -> bool:
        text = self.text.upper()
        if re.search(r"PROJ(ECTED)?CR?S\s*\[", text):
            return False
        in_words = re.search(r"GEOG(RAPHIC)?CR?S\s*\[|CS\s*\[\s*ELLIPSOIDAL|\+PROJ=(LONGLAT|LATLONG)", text)
        return bool(in_words) or self.keys_say_degrees or self.epsg in _COMMON_DEGREE_CODES


@dataclass(frozen=True)
class ReferenceFrame:
    """What a cloud takes over from the one that it is aligned with.

    Attributes:
        crs: the coordinate system, or None.
        display_pose: a PCD's ``VIEWPOINT`` (x, y, z, then a quaternion w, x, y, z), by which viewers move its points.
    """

    crs: CoordinateSystem | None = None
    display_pose: tuple[float, ...] | None = None


def names_a_system(comment: str) -> bool:
    """Whether a comment in a header speaks of a coordinate system, so that a move makes it false."""
    return _NAMES_A_SYSTEM.search(comment) is not None
