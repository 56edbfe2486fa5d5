"""The principal directions of a loss, which are its Hessian's eigenvectors, and their rounding.

The rounding is measured: a product is taken again with its vector scaled, and what differs is
noise. That tells a direction along which the loss hardly changes from one where it does not at all.
"""

from typing import NamedTuple

import numpy as np

from .curvature import balanced
from .surface import Surface

EPSILON = float(np.finfo(np.float64).eps)
AGAIN = np.array([[1.0], [0.7311], [1.1903]])  # scales that make the same sums round differently
MOST_ENTRIES = 2**23  # in a Hessian, or in the directions that sample one
SLIGHT = 0.1  # a curvature well below that of any one parameter, which is 1
_SOFT = 1e-8  # a curvature that has lost half its digits to the largest, which is about 1


class Directions(NamedTuple):
    """A row of `ways` for each direction, with the loss's slope and curvature along it.

    For a whole Hessian, its inverse is `ways.T / curvatures @ ways`.
    """

    units: np.ndarray  # 0 for an entry that is not free
    ways: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    is_soft: np.ndarray  # whether the loss hardly bends along each
    slope_noise: np.ndarray
    curvature_noise: np.ndarray  # a curvature under this may be mere rounding
    leaks: np.ndarray  # what the Hessian makes of each, outside the directions that were sampled
    gradient_noise: float

    def unseen(self, lengths: np.ndarray, is_flat: np.ndarray) -> float:
        """How many times longer a step would be, if all that it leaves lay along a soft way."""
        left = float(np.linalg.norm(lengths @ self.leaks)) - 10 * self.gradient_noise
        if left <= 0:
            return 1.0
        softest = np.min(abs(self.curvatures[~is_flat])) / 100
        return float(np.sqrt(1 + left**2 / softest / abs(lengths @ self.slopes)))


class Principal:
    """Takes the whole Hessian if it has at most `most` free rows, and otherwise a sample of it.

    It raises FloatingPointError if a derivative is not finite.
    """

    def __init__(
        self,
        surface: Surface,
        place: np.ndarray,
        free: np.ndarray,
        gradient: np.ndarray,
        noise: np.ndarray,
        most: int,
    ) -> None:
        self.surface, self.free, self.gradient, self.noise = surface, free, gradient, noise
        self.random, self.hessian = np.random.default_rng(0), None
        self.most = min(most, max(MOST_ENTRIES // len(free), 24))
        if free.sum() <= self.most:
            self.hessian = self._without_noise(self._bends(_axes(free)), place)
        units, bends = self._units(place)
        if not np.all((units[free] > 0) & (units[free] < np.inf)):
            raise FloatingPointError
        self.idle = free & ~bends
        self.units = np.where(free & ~self.idle, units, np.inf)

    def _bends(self, rows: np.ndarray) -> np.ndarray:
        bends = np.where(self.free, self.surface.bends(rows), 0)
        if not (np.isfinite(bends).all() and np.isfinite(self.gradient).all()):
            raise FloatingPointError
        return bends

    def _without_noise(self, hessian: np.ndarray, place: np.ndarray) -> np.ndarray:
        """With zeros for an entry that cancels out of the loss, whose row is all rounding."""
        sizes = np.maximum(abs(place), 1)
        lengths = np.max(abs(hessian) * sizes, axis=1)
        weights = lengths * sizes[self.free]
        if (faint := (weights > 0) & (weights < 1e-10 * weights.max())).any():
            again = self._bends(_axes(self.free)[faint] * AGAIN[1]) / AGAIN[1]
            faint[faint] = (
                np.max(abs(again - hessian[faint]) * sizes, axis=1) > 1e-3 * lengths[faint]
            )
        is_idle = faint | (weights == 0)
        hessian[is_idle] = hessian[:, np.flatnonzero(self.free)[is_idle]] = 0
        return hessian

    def _units(self, place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Units in which each row of the Hessian has a size of about 1, and which are not zero."""
        units = self.free.astype(float)
        if self.hessian is not None:
            units[self.free] = balanced(self.hessian[:, self.free], place[self.free])
            return units, np.count_nonzero(self.hessian, axis=0) > 0
        for _ in range(4):
            probes = self.random.choice([-1.0, 1.0], (3, len(units))) * units
            sizes = np.mean(abs(self._bends(probes)), axis=0) * units
            units /= np.sqrt(np.where(sizes > 0, sizes, 1))
        return units, sizes > 0

    def _sample(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Directions at right angles, and the Hessian times each (Lanczos, 1950).

        They grow from the gradient, to find the step, and from a random vector, to find a saddle.
        """
        basis, bent = np.zeros((2, self.most, len(units)))
        waiting, count = [self.gradient * units, self.random.normal(size=len(units))], 0
        while waiting and count < self.most:
            new = waiting.pop(0) * (units > 0)
            length = np.linalg.norm(new)
            for _ in range(2):  # twice, against rounding
                new -= basis[:count] @ new @ basis[:count]
            if (rest := np.linalg.norm(new)) > 1e-10 * length:
                basis[count] = new / rest
                bent[count] = self._bends(basis[None, count] * units)[0] * units
                waiting.append(bent[count])
                count += 1
                if (
                    count % 4 == 0
                    and np.linalg.eigvalsh(bent[:count] @ basis[:count].T)[0] < -SLIGHT
                ):
                    break  # it plainly bends down, as a net's loss does, so this is no minimum
        return basis[:count], bent[:count]

    def directions(self, free: np.ndarray) -> Directions:
        """The principal directions among these entries."""
        units = np.where(free, self.units, 0)
        if self.hessian is None:
            basis, bent = self._sample(units)
        else:
            basis, bent = _axes(free), self.hessian[free[self.free]] * units[free, None] * units
        inner = bent @ basis.T
        curvatures, turn = np.linalg.eigh((inner + inner.T) / 2)
        ways, leaks = turn.T @ basis * units, turn.T @ (bent - inner @ basis)
        is_soft, curvature_noise = abs(curvatures) < _SOFT, np.zeros(len(ways))
        if is_soft.any():
            firm = ways[~is_soft], curvatures[~is_soft]
            refined = self._refined(ways[is_soft], *firm)
            ways[is_soft], curvatures[is_soft], curvature_noise[is_soft] = refined
        slopes = ways @ self.gradient
        blur = EPSILON * np.sum(abs(slopes / curvatures)[~is_soft])  # a soft way is not exact
        slope_noise = np.linalg.norm(ways * self.noise, axis=1) + is_soft * blur
        return Directions(
            *(units, ways, slopes, curvatures, is_soft, slope_noise, curvature_noise, leaks),
            gradient_noise=float(np.linalg.norm(self.noise * units)),
        )

    def _refined(
        self, soft: np.ndarray, firm: np.ndarray, curvatures: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The soft ways, their curvatures, and the least curvature that each could be trusted at.

        A product along a soft way is small all through, so it keeps digits that the matrix lost.
        """
        once, twice = (self._bends(soft * scale) / scale for scale in AGAIN[:2])
        shares = once @ firm.T / curvatures
        soft = soft - shares @ firm
        inner = once @ soft.T
        values, turn = np.linalg.eigh((inner + inner.T) / 2)
        soft = turn.T @ soft
        noise = abs(np.sum(turn.T @ (once - twice) * soft, axis=1))
        return soft, values, 1e4 * noise + 1e3 * EPSILON * abs(values).max() + 1e-26


def _axes(chosen: np.ndarray) -> np.ndarray:
    """A unit vector for each of these entries."""
    return (np.flatnonzero(chosen)[:, None] == np.arange(len(chosen))).astype(float)
