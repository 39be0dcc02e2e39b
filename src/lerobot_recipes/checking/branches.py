"""What a recipe does on a dataset."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from lerobot.datasets.recipe_bindings import Query
from lerobot.datasets.recipe_renderer import FALLBACK, Branch, LabelError, Renderer
from lerobot.utils.constants import LANGUAGE_EVENTS

from ..coverage import FELL_BACK, NO_SAMPLE, Coverage
from ..index import LanguageIndex
from .data import EDIT, NO_STYLE, OWN_TASKS, Audit, Kind
from .report import EXAMPLES, BranchShare, Place


class BranchCheck:
    """Adds a recipe's figures and findings, for pass 0, to the report of a finished audit."""

    def __init__(self, audit: Audit, renderer: Renderer, index: LanguageIndex) -> None:
        self._audit, self._report, self._renderer, self._index = audit, audit.report, renderer, index
        self._coverage = Coverage(renderer, index)

    def run(self, *, balanced: bool = False) -> None:
        report, renderer, chosen = self._report, self._renderer, self._coverage.chosen()
        report.left_out = renderer.left_out
        fell_back = int((chosen == FELL_BACK).sum())
        report.supervision = {"action": fell_back, "text": 0}
        for n, branch in enumerate(renderer.branches):
            share = BranchShare(branch.weight, 0, 0)
            report.branches[label(branch)] = share
            self._count(branch, share, chosen == n)
            if not share.applies:
                self._explain(branch)
                continue
            if renderer.supervision != "action":
                self._cameras(branch)
                self._echo(branch, share.applies)
            declared = branch.weight / sum(other.weight for other in renderer.branches)
            if not balanced and share.chosen < declared * len(chosen) / 10:
                message = (
                    f"Branch {branch.name!r} is declared at {declared:.1%} and gets {share.chosen / len(chosen):.3%}."
                )
                report.note(False, "rare_branch", message, "Train with --recipe_sampling=balanced, or add labels.")
        report.branches[FALLBACK] = BranchShare(0.0, fell_back, fell_back)

        if len(empty := np.flatnonzero(chosen == NO_SAMPLE)):
            message = "Frames give no sample: no branch applies and they have no task. Training uses others instead."
            remedy = "Label them, or give them a task."
            report.note(len(empty) == len(chosen), "no_sample", message, remedy, self._places(empty), len(empty))
        if report.supervision["action"] == fell_back and (chosen >= 0).any():
            message = "No branch that is chosen trains actions, so the policy learns none from its labelled frames."
            report.note(False, "no_actions", message, "Give a turn `stream: low_level`, unless you train a planner.")
        self._unused()

    def _unused(self) -> None:
        kinds = self._audit.kinds
        read = {kind for kind in kinds for query in self._renderer.queries if not any(_mismatch(query, [kind]))}
        for kind, (count, places) in kinds.items():
            if kind not in read:
                rows = kind if any(other.style == kind.style for other in read) else f"{kind.style or NO_STYLE} rows"
                remedy = "Bind them in the recipe, if they are meant to train."
                self._report.note(False, "unused", f"No branch uses the {rows}.", remedy, places, count)

    def _places(self, positions: np.ndarray) -> list[Place]:
        frames = map(self._index.frame, positions[:EXAMPLES].tolist())
        return [(frame.episode or 0, frame.number or 0) for frame in frames]

    def _count(self, branch: Branch, share: BranchShare, chosen: np.ndarray) -> None:
        faults: dict[str, list] = {}
        for group in self._coverage.groups:
            fit = group.fits[branch]
            if isinstance(fit, LabelError):
                faults.setdefault(fit.binding, []).append((group.positions, fit.problem))
            elif isinstance(fit, list):
                times = int(chosen[group.positions].sum())
                share.applies += len(group.positions)
                share.chosen += times
                self._report.supervision["action"] += times * any(turn.stream == "low_level" for turn in fit)
                if self._renderer.supervision != "action":
                    self._report.supervision["text"] += times * any(turn.target for turn in fit)
        for binding, found in faults.items():
            positions = np.sort(np.concatenate([positions for positions, _ in found]))
            problem = min(found, key=lambda pair: pair[0][0])[1]
            message = f"Branch {branch.name!r} would stop training at binding {binding!r}. {problem}"
            remedy = f"Add a filter to the binding if one is named. Otherwise: {EDIT}"
            self._report.note(True, "ambiguous", message, remedy, self._places(positions), len(positions))

    def _cameras(self, branch: Branch) -> None:
        cameras = self._audit.cameras
        for turn in self._renderer.recipe.branches()[branch.name].messages or ():
            for block in turn.content if isinstance(turn.content, list) else ():
                if (feature := block.get("feature")) and "${" not in feature and feature not in cameras:
                    message = f"Branch {branch.name!r} shows {feature}, which is not a camera of the dataset."
                    remedy = f"Name one of its cameras: {', '.join(cameras) or 'it has none'}."
                    self._report.note(bool(cameras), "image", message, remedy)

    def _echo(self, branch: Branch, applies: int) -> None:
        if not any("task" in turn.placeholders for turn in branch.prompt):
            return
        targets = {name for turn in branch.turns if turn.target for name in turn.placeholders}
        for name, slot, *_ in branch.bindings:
            if name in targets and slot is not None:
                same = np.flatnonzero(self._index.finds_task(slot) & self._coverage.where(branch))
                if len(same) > applies / 2:
                    message = f"Branch {branch.name!r} mostly teaches copying: its target {name!r} equals the task."
                    self._report.note(False, "echo", message, OWN_TASKS, self._places(same), len(same))

    def _explain(self, branch: Branch) -> None:
        causes = [
            f"binding {binding.name!r} {cause}"
            for binding in branch.bindings
            if binding.slot is not None
            for cause in _mismatch(self._renderer.queries[binding.slot], list(self._audit.kinds))
        ]
        reasons: Counter[str] = Counter()
        for group in self._coverage.groups:
            reasons[str(group.fits[branch])] += len(group.positions) * isinstance(group.fits[branch], str)
        why = "; ".join(causes or [reason for reason, frames in reasons.most_common(1) if frames] or ["see the errors"])
        remedy = "Add those labels, or change or remove the branch."
        self._report.note(False, "never_applies", f"Branch {branch.name!r} never applies: {why}.", remedy)


def label(branch: Branch) -> str:
    """A branch's key in a report, where the fallback has taken one name."""
    return f"{FALLBACK} (branch)" if branch.name == FALLBACK else branch.name


def _mismatch(query: Query, kinds: list[Kind]) -> Iterator[str]:
    """The first of the query's filters that no kind of row passes, if there is one."""
    kinds = [
        kind
        for kind in kinds
        if query.style in (None, kind.style)
        and (query.reads_events if kind.column == LANGUAGE_EVENTS else query.reads_persistent)
    ]
    rows = f"{query.style} rows" if query.style else "events"
    if not kinds:
        yield f"needs {rows}, and the dataset has none"
        return
    for name, wanted in (("camera", query.camera), ("role", query.role), ("tools", query.tool_name)):
        offered = {kind: kind.tools or () if name == "tools" else (getattr(kind, name),) for kind in kinds}
        kinds = [kind for kind in kinds if wanted is None or wanted in offered[kind]]
        if not kinds:
            have = ", ".join(sorted({value for values in offered.values() for value in values if value})) or "none"
            yield f"names {name.removesuffix('s')} {wanted}, and the dataset's {rows} have {have}"
            return
