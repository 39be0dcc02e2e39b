"""What an update did, or would do."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path


@dataclass
class StyleChange:
    """The episodes in which a style was named, by outcome, and its labels before and after in those that changed."""

    added: list[int] = field(default_factory=list)
    replaced: list[int] = field(default_factory=list)
    removed: list[int] = field(default_factory=list)
    unchanged: list[int] = field(default_factory=list)
    old_rows: int = 0
    new_rows: int = 0


@dataclass
class Summary:
    """Printing it gives the report that the commands show."""

    root: Path
    """The dataset that holds the result."""
    dry_run: bool = False
    files: int = 0
    """Frame files rewritten."""
    changed: bool = False
    styles: dict[str | None, StyleChange] = field(default_factory=lambda: defaultdict(StyleChange))
    untidy: Counter[str] = field(default_factory=Counter)
    """Counts of `overlaps`, `gaps`, `late_starts`, `clipped`, `empty`, `duplicates`, `blank` and `event_ends`."""
    gaps_extended: bool = False
    skipped: int = 0
    """Rows whose id the episode map leaves out."""
    ignored_columns: set[str] = field(default_factory=set)
    new_tools: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    mixed: list[int] = field(default_factory=list)
    """Episodes whose frames still carry different persistent lists."""

    def __str__(self) -> str:
        lines = []
        for style, change in sorted(self.styles.items(), key=lambda item: (item[0] is None, item[0])):
            outcomes = [
                f"{verb} in {episode_ranges(episodes)}"
                for verb in ("added", "replaced", "removed", "unchanged")
                if (episodes := getattr(change, verb))
            ]
            rows = f" (labels: {change.old_rows:,} before, {change.new_rows:,} now)"
            lines.append(
                f"{style or 'tool calls'}: {'; '.join(outcomes)}{rows if change.old_rows + change.new_rows else ''}"
            )
        notes = {
            "overlaps": "Overlaps, won by the later start",
            "gaps": "Gaps, filled by the label before" if self.gaps_extended else "Gaps, left without a label",
            "late_starts": "Episodes whose first subtask starts after frame 0",
            "clipped": "Ends clipped to the episode",
            "empty": "Spans left empty, and dropped",
            "duplicates": "Duplicate rows, kept once",
            "blank": "Rows without text, which end their style",
            "event_ends": "Events with an end, put on their first frame only",
        }
        lines += [f"{note}: {self.untidy[key]:,}" for key, note in notes.items() if self.untidy[key]]
        lines += self.notes
        if self.skipped:
            lines.append(f"Rows skipped by the episode map: {self.skipped:,}")
        if self.ignored_columns:
            lines.append(f"Columns ignored: {', '.join(sorted(self.ignored_columns)):.500}")
        if self.new_tools:
            lines.append(f"Tools declared: {', '.join(self.new_tools)}")
        if self.mixed:
            lines.append(
                f"Frames still carry different persistent lists in {episode_ranges(self.mixed)}. "
                "Export the labels, fix them and import them again, or remove the styles that differ."
            )
        files = f"{self.files:,} data file{'s' * (self.files != 1)}"
        if not self.changed:
            lines.append(f"Nothing to change in {self.root}.")
        else:
            lines.append(
                f"Dry run: would write {files} in {self.root}." if self.dry_run else f"Wrote {files} in {self.root}."
            )
        return "\n".join(lines)


def episode_ranges(episodes: Iterable[int]) -> str:
    """As in `5 episodes (0-3, 7)`."""
    ordered = sorted(episodes)
    if len(ordered) == 1:
        return f"episode {ordered[0]}"
    runs = [[episode for _, episode in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs]
    return f"{len(ordered):,} episodes ({', '.join(parts[:12])}{', ...' * (len(parts) > 12)})"
