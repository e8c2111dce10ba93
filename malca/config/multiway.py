"""The settings of registering many scans."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MultiwayConfig:
    """How many pairs are tried, and how much evidence joins two groups."""

    partners: int = 4  # of each scan, the most alike; each is searched unless the poses already make the two overlap
    further_pairs: int = 3  # searched in each round for a group that is still apart
    thorough_pairs: int = 3  # searched at more scales, when the first looks have not joined it
    rounds: int = 3  # of first looks that such a group gets
    sure_confidence: float = 0.997  # at which groups join without a second opinion
    join_confidence: float = 0.9  # at which they join when the search is over
    doubling_conflict: float = (
        0.02  # points in free space for each in contact, at which a join needs twice the evidence
    )
    links_per_scan: int = 4  # predicted by the poses and measured, beside those that the search found
    least_overlap: float = 0.15  # of a predicted link
    joint_steps: int = 1  # of the refinement of all poses together
