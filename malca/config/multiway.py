"""The settings of registering many scans, and a scan in a map."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MultiwayConfig:
    """How many pairs are tried, and how much evidence joins two groups."""

    partners: int = 4  # of each scan, the most alike; each is searched unless the poses already make the two overlap
    further_pairs: int = 3  # searched in each round for a group that is still apart
    thorough_pairs: int = 2  # then at more scales: second opinions, and as many new pairs, in √scans rounds
    rounds: int = 3  # of first attempts that such a group gets
    link_prior: float = 0.7  # log odds over a lone pair's, since a join must also pass the test of free space
    sure_confidence: float = 0.998  # at which groups join without a second opinion
    join_confidence: float = 0.9  # at which they join when the search is over
    doubling_conflict: float = 0.02  # points in free space for each in contact, at which a join's weight halves
    links_per_scan: int = 4  # predicted by the poses and measured, beside those that the search found
    least_overlap: float = 0.15  # of a predicted link
    joint_steps: int = 1  # of the refinement of all poses together


@dataclass(frozen=True)
class MapConfig:
    """The search for a scan in a cloud far larger. Ratios are of the clouds' sizes, the root of their areas."""

    size_ratios: tuple[float, ...] = (3.0, 64.0)  # between which the larger cloud is taken for a map
    whole_ratio: float = 6.0  # below which it is first tried whole
    least_density: float = 0.5  # the map's points for each voxel that it would fill at the scan's resolution
    tiles: int = 20  # those with the most votes, which are matched with the scan
    places: int = 6  # at most, where the scan is registered
    least_support: float = 0.3  # of such a place, over the best one's; exact copies differ by half, with their grids
    least_coverage: float = 0.6  # the share on the map of what holds each motion, below which the confidence falls
