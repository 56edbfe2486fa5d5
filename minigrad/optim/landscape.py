"""Is this point a minimum? The answer comes from the shape of the loss round it.

Along each of its principal directions the loss is a parabola, with a slope and a curvature. Their
bottoms add up to the Newton step. Rescaling a parameter or adding a constant changes none of this.
"""

import enum
import math

import numpy as np

from .curvature import Bounds, scales, without_dust
from .principal import AGAIN, EPSILON, SLIGHT, Directions, Principal
from .surface import Surface

_FIRM = 1e-4  # a curvature that a step to the floor of a valley hardly changes
_MOST_CHECKED = 20  # directions, for what a step does to their curvature


class Finding(enum.Enum):
    BOWL = enum.auto()  # it bends up, or does not change at all, in every free direction
    SADDLE = enum.auto()  # it bends down in some direction
    IDLE = enum.auto()  # a parameter has no slope and no curvature
    RUNAWAY = enum.auto()  # it flattens out as fast as a parameter moves
    UNCLEAR = enum.auto()  # a slope has no curvature that can be measured, as at a kink


class Landscape:
    """What was found at `place`. It starts as the bottom of a bowl."""

    finding = Finding.BOWL
    fall = 0.0  # of the loss, over the Newton step
    unseen = 1.0  # by what factor the true step may be longer, if the Hessian was sampled
    escape: np.ndarray | None = None  # a first step down a slope that has no bottom in sight
    level_ways: np.ndarray | None = None  # a row for each direction that changes nothing

    def __init__(self, place: np.ndarray, units: np.ndarray, epsilon: float) -> None:
        self.place, self.epsilon = place, epsilon
        self.units = units  # along each of which the loss bends by about 1; inf if it is not free
        self.step = np.zeros(len(place))  # the Newton step, along the directions that bend up
        self.unit_ways: np.ndarray = np.zeros((0, len(place)))  # those, scaled to a curvature of 1
        self.culprits: list[int] = []  # the entries that are idle or running away

    @property
    def loose(self) -> list[int]:
        """The entries that take part in such a direction."""
        if self.level_ways is None:
            return []
        return np.flatnonzero(np.any(abs(self.level_ways) > self.units / 10, axis=0)).tolist()

    def size(self, *vectors: np.ndarray) -> float:
        """The length of the longest, which does not depend on each parameter's scale."""
        return max(float(np.linalg.norm(vector / self.units)) for vector in vectors)

    def is_within_rounding(self, origin: np.ndarray, unseen: float) -> bool:
        """Whether rounding the parameters would lose what a step `unseen` times as long gains."""
        size, rest = self.size(self.place) / unseen, math.sqrt(2 * self.fall)
        if rest <= 30 * self.epsilon * size and self.size(self.step) <= 1e-3 * size:
            return True
        # Entries whose best value is 0 have no size to go by but the one that they began with.
        vanish = (abs(self.place) < 1e-6 * abs(origin)) | (origin == 0)
        vanish &= abs(self.place + self.step) <= abs(self.place)
        is_rest_still = self.size(self.step * ~vanish) <= 30 * self.epsilon * size
        return is_rest_still and rest * unseen <= 30 * EPSILON * self.size(origin * vanish)


@np.errstate(all="ignore")
def examine(surface: Surface, bounds: Bounds, place: np.ndarray, most: int) -> Landscape:
    """The landscape within the bounds, from about `most` products with the Hessian."""
    gradient, *others = surface.slopes(AGAIN) / AGAIN
    noise = np.max(abs(others - gradient), axis=0) + EPSILON * abs(gradient)
    is_pressed = bounds.held(place, -gradient) & (abs(gradient) > 10 * noise)
    free = (bounds.low < bounds.high) & ~is_pressed
    bare = found = Landscape(place, np.full(len(place), math.inf), bounds.epsilon)
    if not free.any():
        return bare
    gradient, noise = np.where(free, gradient, 0), np.where(free, noise, 0)
    try:
        principal = Principal(surface, place, free, gradient, noise, most)
        bare.units = principal.units
        if (straight := principal.idle & (abs(gradient) > 1000 * noise)).any():
            bare.finding, bare.fall = Finding.UNCLEAR, math.inf
            bare.escape = _far(-gradient * straight * scales(place) ** 2, place)
            return bare
        free = free & ~principal.idle
        while free.any():  # hold the entries that the step would take past a bound, and look again
            found = _along(principal.directions(free), surface, bounds, place, bare.units)
            way = found.step if found.escape is None else found.escape
            if not (blocked := bounds.held(place, way)).any():
                break
            free, found = free & ~blocked, bare
    except FloatingPointError:  # a derivative is not finite
        bare.finding, bare.fall = Finding.UNCLEAR, math.inf
        return bare
    if principal.idle.any() and found.finding is Finding.BOWL:
        found.finding, found.culprits = Finding.IDLE, np.flatnonzero(principal.idle).tolist()
    return found


def _along(
    found: Directions, surface: Surface, bounds: Bounds, place: np.ndarray, units: np.ndarray
) -> Landscape:
    """Read the parabolas along the principal directions."""
    ways, slopes, curvatures = found.ways, found.slopes, found.curvatures
    is_flat, slack = abs(curvatures) <= found.curvature_noise, 1000 * found.slope_noise
    # How far off each bottom may be, given that its slope was rounded.
    reach = -np.copysign(abs(slopes) + 10 * found.slope_noise, slopes) / abs(curvatures)
    is_firm = curvatures > _FIRM
    firm_step = reach[is_firm] @ ways[is_firm]

    # Where only a * b matters, the floor of the valley is a curve. Just off the floor, the loss
    # seems to slope and bend along it, but by no more than the step to the floor takes away.
    frail = np.flatnonzero((abs(curvatures) < SLIGHT) & ~is_flat)[:_MOST_CHECKED]
    probes = np.random.default_rng(0).normal(size=(2, len(place))) * found.units
    changes = np.zeros((len(frail) + 2, len(place)))
    # Through a solver they are too slow to take in a bowl whose bottom is so near that the step
    # to it could change no curvature by much.
    near = 0.01 * min(curvatures.min(), SLIGHT) * abs(place)
    is_at_hand = is_firm.all() and np.all(abs(firm_step) <= near)
    is_a_saddle = curvatures.min() <= -SLIGHT  # whatever they are
    if not (is_a_saddle or (is_at_hand and surface.has_solvers)):
        changes = surface.twists(np.vstack([ways[frail], probes]), firm_step)
    is_floor = is_flat.copy()
    among, across = changes[:-2] @ ways[frail].T, changes[:-2] @ ways[is_firm].T
    among *= ~is_firm[frail] | np.eye(len(frail), dtype=bool)
    doubt = np.linalg.norm(among, axis=1) + across**2 @ (1 / curvatures[is_firm])
    is_floor[frail] = abs(curvatures[frail]) <= 4 * doubt
    slack[frail] += 2 * abs(np.nan_to_num(changes[:-2]) @ firm_step)
    is_flat |= is_floor & ~is_firm

    counts = ~is_flat & (abs(slopes) > 10 * found.slope_noise)
    lengths = np.where(counts & (curvatures > 0), -slopes / curvatures, 0)
    result = Landscape(place, units, bounds.epsilon)
    result.step = without_dust(lengths @ ways, units)
    bends_up = ~is_flat & (curvatures > 0)
    result.unit_ways = ways[bends_up] / np.sqrt(curvatures[bends_up, None])
    result.fall, result.unseen = float(abs(lengths @ slopes)) / 2, found.unseen(lengths, is_flat)
    if (bends_down := ~is_flat & (curvatures < 0)).any():
        worst = np.argmin(np.where(bends_down, curvatures, 0))
        down = _far(ways[worst] * (-1 if slopes[worst] > 0 else 1), place)
        if not counts[worst]:  # either side will do, so take the one that the bounds allow
            down = min(down, -down, key=lambda way: result.size(way * bounds.held(place, way)))
        result.finding, result.escape = Finding.SADDLE, down
    elif (straight := is_flat & (abs(slopes) > slack)).any():
        result.finding = Finding.UNCLEAR
        result.escape = _far(-slopes[straight] @ ways[straight], place)
    else:
        moves = np.where(is_flat, 0, reach)
        change = np.max(abs(changes[-2:]), axis=0) * found.units
        result.culprits = _running_away(found, surface, place, moves, firm_step, change)
        blur = result.size((moves * found.is_soft) @ ways) - result.size(result.step)
        # Where the curvatures run down into rounding, a direction that seems level need not be,
        # and float32 cannot hold parameters that balance so finely.
        least = max(1e-11 * is_flat.any(), (30 * bounds.epsilon) ** 2)
        is_murky = np.any(abs(curvatures[~is_flat]) < least)
        if result.culprits:
            result.finding = Finding.RUNAWAY
        elif is_murky or blur > 1e-3 * result.size(place):  # rounding leaves the bottom in doubt
            result.finding = Finding.UNCLEAR
        elif is_floor.any():
            result.level_ways = ways[is_floor]
            result.escape, is_curved = _along_the_floor(found, surface, place, is_floor)
            if result.escape is not None:
                result.finding = Finding.SADDLE
            elif is_curved and surface.is_saturated():  # as a peak that touches just one row is
                result.finding, result.culprits = Finding.IDLE, result.loose
    return result


def _along_the_floor(
    found: Directions, surface: Surface, place: np.ndarray, is_floor: np.ndarray
) -> tuple[np.ndarray | None, bool]:
    """A step along a level floor if that falls away further on, and whether the floor curves.

    It falls away in a mixture whose means are equal: they can part, if its spread shrinks to match.
    """
    way = np.random.default_rng(0).normal(size=is_floor.sum()) @ found.ways[is_floor]
    is_free = found.units > 0
    sizes = [np.linalg.norm(x[is_free] / found.units[is_free]) for x in (place, way)]
    way = max(way * (0.03 * sizes[0] / sizes[1]), _far(way, place), key=np.linalg.norm)
    walls = found.ways[~is_floor]
    twisted = surface.twists(way[None], way)[0]
    pushes = walls @ twisted
    gives = pushes / found.curvatures[~is_floor]  # how far the floor curves towards each wall
    relief = 3 * pushes @ gives
    rounding = 1e-8 * np.linalg.norm(way[is_free] / found.units[is_free]) ** 2
    if relief < rounding < abs(third := twisted @ way):  # it is straight, and falls as x**3 does
        return -np.sign(third) * way, False
    fourth = surface.twists(way[None], way, way)[0] @ way
    falls = fourth < 0.96 * relief - rounding
    return way - gives @ walls / 2 if falls else None, relief > rounding


def _running_away(
    found: Directions,
    surface: Surface,
    place: np.ndarray,
    moves: np.ndarray,
    firm_step: np.ndarray,
    change: np.ndarray,
) -> list[int]:
    """The entries whose curvature would be gone after the step, so that another step would follow.

    `moves` has the step's length along each direction, and `change` about how much of each
    entry's curvature the firm part of the step takes away.
    """
    step = moves @ found.ways
    is_moving = abs(step) > 1e-9 * abs(place)
    if np.isnan(change).any():  # with no third derivative, go by the length of the step alone
        is_far = abs(step) > 1e-3 * abs(place)
        return np.flatnonzero(is_far & (abs(step) > 1e-9 * scales(place).max())).tolist()
    suspects = np.argsort(-change * is_moving)[:10]
    if len(suspects := suspects[(is_moving & (change > 0.05))[suspects]]):
        axes = (suspects[:, None] == np.arange(len(place))) * found.units
        fading = np.sum(surface.twists(axes, firm_step) * axes, axis=1)
        fading /= np.sum(surface.bends(axes) * axes, axis=1)
        # It is 1 for exp(-x), and 1/2 for x**3. But 2/3 is for x**4, which has a minimum.
        if len(culprits := suspects[(abs(fading) > 0.75) | (abs(abs(fading) - 0.5) < 0.1)]):
            return sorted(culprits.tolist())
    # Several entries may run together, as all the coefficients do when a baseline group is all 1s.
    longest = np.argmax(abs(moves))
    way, own_step = found.ways[longest], moves[longest] * found.ways[longest]
    is_moving = (own_step * place > 0) & (abs(own_step) > 1e-4 * abs(place))  # outwards
    if found.curvatures[longest] < SLIGHT and is_moving.any():
        fading = surface.twists(way[None], own_step)[0] @ way / found.curvatures[longest]
        if abs(fading) > 0.3:  # one direction may show only a part of it
            share = np.nan_to_num(abs(way) / found.units)
            return np.flatnonzero(is_moving & (share > share.max() / 10)).tolist()
    return []


def _far(way: np.ndarray, place: np.ndarray) -> np.ndarray:
    """A first step along a way that has no bottom in sight: it changes some entry by a tenth."""
    return way * (0.1 / np.max(abs(way) / scales(place)))
