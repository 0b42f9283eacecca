"""Opening hours and closed weekdays: the slots of a week at which a table has rows."""

import numpy as np
from scipy.special import betaln, entr

from tubeloss.maths.checks import Ints

DAY = 86_400_000_000  # In microseconds, as are all times here.
WEEK = 7 * DAY
_FEWEST_CYCLES = 2
_MOST_LUCK = 0.001
_MOST_UNSEEN_SLOTS = 0.05


def find_open_slots(times: Ints, step: int) -> list[int]:
    """Return the open slots of a week, in steps from the first of the sorted, distinct times.

    The list is empty if nothing is closed, or if random gaps could explain the absent times.
    """
    if ((times - times[0]) % step).any():
        return []
    # A history too short or too ragged to show its closed days may still show its hours.
    for cycle in (WEEK, DAY):
        if step < cycle and cycle % step == 0:
            size = cycle // step
            slots = _open_slots((times - times[0]) // step, size)
            if len(slots):
                return (np.arange(0, WEEK // step, size)[:, None] + slots).ravel().tolist()
    return []


def _open_slots(steps: Ints, size: int) -> Ints:
    """Return the slots that have rows in a cycle of ``size`` steps, if the others are closed."""
    slots, counts = np.unique(steps % size, return_counts=True)
    # Whole cycles without a row are a pause, and say nothing about any one slot.
    last = int(((np.diff(steps) - 1) % size + 1).sum())
    cycles, closed = (last + 1) // size, size - len(slots)
    usual = slots[counts > counts.max() / 2]
    has_stray_slot = ((slots - usual[0]) % np.gcd.reduce([size, *np.diff(usual)])).any()
    if closed == 0 or cycles < _FEWEST_CYCLES or has_stray_slot:
        return slots[:0]
    open_steps = last // size * len(slots) + int(np.searchsorted(slots, last % size, "right"))
    # The closed slots must explain the absent rows better than luck would in any choice of slots.
    log_choices = -betaln(closed + 1, len(slots) + 1) - np.log(size + 1)
    gain = _surprise(len(steps), last + 1) - _surprise(len(steps), open_steps) - log_choices
    unseen_open_slots = len(slots) * (1 - len(steps) / open_steps) ** cycles
    is_evident = gain > -np.log(_MOST_LUCK) and unseen_open_slots < _MOST_UNSEEN_SLOTS
    return slots if is_evident else slots[:0]


def _surprise(rows: int, steps: int) -> float:
    """Return the negative log likelihood of rows that are present at random."""
    return float(steps * (entr(rows / steps) + entr(1 - rows / steps)))
