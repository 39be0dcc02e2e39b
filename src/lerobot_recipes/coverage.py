"""Where a recipe's branches apply and are chosen, for all frames at once.

Frames whose values have the same shapes get the same verdicts, so the renderer judges one frame of each group.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lerobot.datasets.recipe_renderer import Branch, Frame, LabelError, Renderer, chances

from .index import LanguageIndex

FELL_BACK, NO_SAMPLE, FAULTY = -1, -2, -3


@dataclass
class Group:
    """Frames that the renderer cannot tell apart, but for the draw."""

    frame: Frame
    positions: np.ndarray
    fits: dict[Branch, list | str | LabelError]
    """For each branch: the turns that it renders, why it does not apply, or what it raises."""


class Coverage:
    """A recipe on one pass over a dataset."""

    def __init__(self, renderer: Renderer, index: LanguageIndex, epoch: int = 0, training: bool = True) -> None:
        self._renderer = renderer
        self._indices = index.sample_indices(epoch)
        states = index.states()
        for salt, share in renderer.dropouts if training else ():
            states = np.unique(states * 2 + (chances(salt, self._indices) < share), return_inverse=True)[1]
        order = np.argsort(states, kind="stable")
        self.groups = []
        for positions in filter(len, np.split(order, np.cumsum(np.bincount(states)))):
            frame = index.frame(int(positions[0]), epoch, training)
            self.groups.append(Group(frame, positions, {branch: _fit(branch, frame) for branch in renderer.branches}))

    def sound(self) -> Self:
        """Raise for ambiguous frames, which whoever picks frames by `where` would pass over unseen."""
        for group in self.groups:
            for fit in group.fits.values():
                if isinstance(fit, LabelError):
                    raise fit
        return self

    def where(self, *branches: Branch) -> np.ndarray:
        """For each frame, whether any of these branches applies."""
        mask = np.zeros(len(self._indices), bool)
        for group in self.groups:
            if any(isinstance(group.fits[branch], list) for branch in branches):
                mask[group.positions] = True
        return mask

    def chosen(self) -> np.ndarray:
        """For each frame, the position of its branch among the renderer's, or one of the negative constants."""
        renderer = self._renderer
        chosen = np.empty(len(self._indices), np.int32)
        for group in self.groups:
            left = group.positions
            try:
                for hold in (renderer.opening, renderer.redraw) if group.frame.annotated else ():
                    if not (lottery := hold(group.frame)).branches:
                        continue
                    winners = lottery.draw_each(self._indices[left])
                    fits = [group.fits[branch] for branch in lottery.branches]
                    codes = [
                        FAULTY if isinstance(fit, LabelError) else renderer.branches.index(branch)
                        for branch, fit in zip(lottery.branches, fits, strict=True)
                    ]
                    chosen[left] = np.array(codes)[winners]
                    left = left[np.array([isinstance(fit, str) for fit in fits])[winners]]
                    if not len(left):
                        break
                chosen[left] = FELL_BACK if renderer.fallback(group.frame) else NO_SAMPLE
            except LabelError:
                chosen[left] = FAULTY
        return chosen


def _fit(branch: Branch, frame: Frame) -> list | str | LabelError:
    if not frame.annotated:
        return "the frame has no language"
    try:
        fit = branch.fit(frame)
    except LabelError as error:
        return error
    return fit if isinstance(fit, str) else fit[0]
