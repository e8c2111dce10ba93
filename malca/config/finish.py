"""The settings of the finish and the verdict. Lengths are in voxels."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FinishConfig:
    """The refinement on the real points."""

    reach: float = 2.0  # voxels, within which a point finds its partner
    tukey: float = 4.5  # standard deviations of the estimated noise, at which a residual counts for nothing
    weak_slope: float = 0.2  # the surface's root mean square slope, below which it holds a motion weakly
    loose_slope: float = 0.4  # the same, below which few of its points may hold it
    steps: int = 15  # at most
    first_sample: int = 600  # points of each cloud
    largest_sample: int = 50_000  # of both together
    block_size: float = 6.0  # voxels; neighbours within a block may share an error, or have moved together
    moved_block: float = 5.0  # a block's mean residual over the median block's, at which it counts half
    enough_design_effect: float = 3.0  # the pose's variance over the sample's own, above which no points are added
    bent_tukey: float = 20.0  # for scans whose errors are smooth and everywhere, so that none is an outlier
    bent_plane_weight: float = 40_000.0  # in such scans, planes of a tenth of each are believed square to 0.9 degrees
    match_weight: float = 30.0  # all feature matches together count as this many points with a noise of one voxel


@dataclass(frozen=True)
class VerdictConfig:
    """When a result is a success."""

    success_confidence: float = 0.7
    suspect_size_ratio: float = 8.0  # of the clouds' sizes, above which a failure is put down to different units
    hopeless_size_ratio: float = 30.0  # above which no search is made
    probes: int = 500  # real points of each cloud on which poses are compared
    least_overlap_for_rivals: float = 0.25  # the share of agreeing probes from which symmetries are looked for
    wide_overlap: float = 0.55  # the share from which the real points overrule the verifier
    rivals: int = 5  # at most, put to the real points
    rival_fit: float = 0.75  # of a rival on the voxels, as a share of the leader's
    step_fit: float = 0.5  # the same, for the best shift: a long step takes much of a scan out of reach
    same_fit: float = 1.2  # voxels; finished poses closer than this do not tie
    same_slide: float = 0.3  # voxels; from that far along a weak motion, one of them may still beat the other
    # A pose loses if its conflicting probes, over its agreeing ones, exceed the other's by this ratio and this margin.
    conflict_ratio: float = 1.3
    conflict_margin: float = 0.025
    most_conflicts: float = 0.6  # over the agreeing probes, in a success
    least_holding: int = 8  # points that must notice a move along the weakest motion
    sliding_slope: float = 0.075  # root mean square, against that motion, below which a small overlap may slide
    least_scale_error: float = 0.005  # relative; a smaller one is accepted
