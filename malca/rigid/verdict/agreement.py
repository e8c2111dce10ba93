"""How the real points bear out a pose: which agree within the noise, and which lie beside the other surface."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from malca.geometry.motions import leverages, plane_jacobian
from malca.geometry.patches import dot
from malca.geometry.transforms import transform
from malca.rigid.finish.adjustment import weighted_median
from malca.rigid.finish.contacts import Contacts, Samples, Scans
from malca.scans.sensors import Sensors

SUSPECT_CONFLICTS = 0.15  # a rate that few right poses have
_REACH = 3.0  # voxels
_AGREES = 3.0  # standard deviations
_LEAST_COSINE = 0.7


class Tally(NamedTuple):
    agreeing: int
    conflicting: int

    @property
    def conflict_rate(self) -> float:
        return (self.conflicting + 1) / (self.agreeing + 1)


class Agreement:
    """Of fixed ``probes``, so that poses can be compared."""

    def __init__(self, scans: Scans, probes: Samples, pose: Tensor) -> None:
        self.pose, self.probes = pose, probes
        self.contacts = contacts = Contacts(scans, probes, pose, _REACH)
        self._ratios = contacts.heights.abs() / contacts.spreads
        # A scanner's ring that is not known to lie in a surface has no normal to conflict along.
        self._counts = contacts.over & (contacts.of_lines | ~(contacts.source.is_line | contacts.target.is_line))
        self._parallel = self._counts & (contacts.cosines > _LEAST_COSINE)

    @cached_property
    def noise_factor(self) -> float:
        """The heights' standard deviation over the patches' own thickness: about 0.8 for an exact fit."""
        rows = self._parallel.nonzero()[:, 0]
        weights = leverages(plane_jacobian(self.contacts.places[rows], self.contacts.normals[rows]))
        # Tested one way, a sparse scan's patches are thick with shape, which says nothing of its noise.
        least = 0.5 if all(map(len, self.probes)) else 0.03
        return max(1.48 * weighted_median(self._ratios[rows].numpy(), weights.numpy()), least)

    @cached_property
    def share(self) -> float:
        """Of the probes that agree, in the scan that has more."""
        sides = self.contacts.from_source[self.agreeing(self.noise_factor)]
        return max(int(sides.sum()) / max(1, len(self.probes[0])), int((~sides).sum()) / max(1, len(self.probes[1])))

    def tolerances(self, noise_factor: float) -> Tensor:
        """``(K,)``, in voxels."""
        return _AGREES * noise_factor * self.contacts.spreads

    def close(self, noise_factor: float) -> Tensor:
        return self._ratios < _AGREES * noise_factor

    def agreeing(self, noise_factor: float) -> Tensor:
        return self._parallel & self.close(noise_factor)

    def tally(self, noise_factor: float | None = None) -> Tally:
        factor = noise_factor or self.noise_factor
        return Tally(int(self.agreeing(factor).sum()), int((self._counts & ~self.close(factor)).sum()))

    def tally_in_view(self, noise_factor: float, sensors: Sensors) -> Tally:
        """Without the conflicts that lie behind the other scan's surface, as the far side of a post does."""
        contacts = self.contacts
        eyes = torch.where(contacts.from_source[:, None], sensors[1], transform(contacts.pose, sensors[0][None]))
        lifts = torch.where(contacts.from_source, -contacts.heights, contacts.heights)
        in_front = lifts * dot(eyes - contacts.places, contacts.normals) > 0
        conflicts = self._counts & ~self.close(noise_factor) & in_front
        return Tally(int(self.agreeing(noise_factor).sum()), int(conflicts.sum()))

    def seen_through(self, noise_factor: float) -> int:
        """How many probes that neither agree nor conflict lie where the other scan's sensor saw nothing."""
        scans, count = self.contacts.scans, 0
        undecided = ~self.by_probe(self.contacts.over & (self._parallel | ~self.close(noise_factor)))
        poses = self.pose.float(), torch.linalg.inv(self.pose).float()
        for side, own in enumerate(undecided.split([len(rows) for rows in self.probes])):
            if free_space := scans[1 - side].free_space:
                places = transform(poses[side], scans[side].points[self.probes[side][own]])
                count += int(free_space.classify(places[None])[0].sum())
        return count

    def by_probe(self, values: Tensor) -> Tensor:
        """From the contacts ``(K,)`` to the probes; zero for those without one."""
        return values.new_zeros(sum(map(len, self.probes))).index_put_((self.contacts.samples,), values)


def compare(one: Agreement, other: Agreement) -> tuple[Tally, Tally]:
    """Both by the lesser noise: a wrong pose's own estimate would excuse it."""
    factor = min(one.noise_factor, other.noise_factor)
    return one.tally(factor), other.tally(factor)
