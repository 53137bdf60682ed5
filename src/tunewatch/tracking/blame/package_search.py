"""Narrow a change down to packages, and each package to releases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version

from tunewatch.analysis.bisection import isolate
from tunewatch.core.cause import Origin
from tunewatch.core.errors import UsageError
from tunewatch.core.stack import installed_version
from tunewatch.stacks.sides import Side, pinned_version, pinning
from tunewatch.suite.pinning import sources_of
from tunewatch.tracking.blame.commit_search import CommitSearch
from tunewatch.tracking.blame.probes import Probes
from tunewatch.tracking.blame.suspects import WORKING_TREE, Suspect, steps_of, with_ends
from tunewatch.tracking.nightly.night import PROJECT


@dataclass(frozen=True)
class PackageSearch:
    probes: Probes
    commits: CommitSearch

    def suspects(self, old: Side, new: Side, brought_by: str | None = None) -> list[Suspect]:
        moves = self._moves(old, new)

        def side(*groups: Sequence[str]) -> Side:
            moved, result = {name for group in groups for name in group}, old
            for name in (name for name in moves if name in moved):
                result = _moved(result, name, moves[name])
            return new if moved == moves.keys() else result

        found = []
        scale = self.probes.scale
        for culprit in isolate([*moves], lambda moved: self.probes.level(side([*moved])), scale):
            members = [*culprit.partners, *culprit.factors]
            bad = side(culprit.prerequisites, members)
            for name in members:
                others = [each for each in members if each != name]
                good = side(culprit.prerequisites, others)
                origin = Origin(
                    self._title(name),
                    self._version(name, old),
                    self._version(name, new),
                    together_with=[*map(self._title, others)],
                    brought_by=brought_by,
                )
                if self.probes.level(good):
                    found.append(self._narrowed(name, Suspect(origin, good, bad), brought_by))
                else:
                    whole = Suspect(origin, side(culprit.prerequisites, culprit.partners), bad)
                    why = self.probes.why_not(good)
                    found.append(whole.noting(f"It could not be tried on its own ({why})."))
        return found

    def _moves(self, old: Side, new: Side) -> dict[str, Side]:
        """Map each package or project that differs to a side that gives it its new version."""
        moves = {}
        for name in old.pins | new.pins:
            before, after = (self._version(name, each) for each in (old, new))
            if after and before != after:
                moves[name] = (
                    Side({name: new.pins[name]}) if name in new.pins else pinning(name, after)
                )
        if self._version(PROJECT, old) != self._version(PROJECT, new):
            moves[PROJECT] = Side(commit=new.commit)
        return moves

    def _title(self, name: str) -> str:
        return self.probes.project.name if name == PROJECT else name

    def _version(self, name: str, side: Side) -> str | None:
        """Return the release or commit that a side has of `name`, or None if it has none."""
        if name == PROJECT:
            source = self.probes.project.target_of(side).source
            return WORKING_TREE if source.dirty else source.commit
        if pin := side.pins.get(name):
            return pinned_version(pin)
        return self._changed(side).get(name) or installed_version(name)

    def _changed(self, side: Side) -> dict[str, str]:
        """Return the releases that a side has in place of the installed ones."""
        installed = self.probes.project.target_of(side).stack.installed
        return dict(each.split("==") for each in installed if "==" in each and " " not in each)

    def _narrowed(self, name: str, suspect: Suspect, brought_by: str | None) -> Suspect:
        if name == PROJECT:
            steps = self.commits.in_project(suspect)
        elif any(name in side.pins and side.pins[name].url for side in (suspect.good, suspect.bad)):
            return self.commits.in_upstream(name, suspect)
        else:
            steps = self._releases(name, suspect)
        finer = []
        for step in steps:
            # The search goes one level down only, as two packages may bring each other along.
            brought, own = self._brought_along(name, step) if not brought_by else ([], step)
            finer += brought
            if own:
                finer.append(own if name == PROJECT else self.commits.in_upstream(name, own))
        return replace(suspect, finer=finer)

    def _releases(self, name: str, suspect: Suspect) -> list[Suspect]:
        # The index's client is slow to import, and every measuring command imports this module.
        from tunewatch.stacks.releases import list_releases

        old, new = suspect.origin.last_good, suspect.origin.first_bad
        if old is None or new is None:
            return [suspect]
        try:
            low, high = sorted(Version(Version(each).public) for each in (old, new))
            releases = list_releases(name, sources_of(self.probes.project.config))
            offered = {each.public for each in releases if each.offered}
        except (InvalidVersion, UsageError) as error:
            return [suspect.noting(f"Its releases cannot be listed: {error}.")]
        between = sorted(
            (v for v in offered if low < v < high), reverse=Version(old) > Version(new)
        )
        names = [old, *map(str, between), new]
        steps = steps_of(
            self.probes, suspect, names, lambda each: pinning(name, each).over(suspect.good)
        )
        return with_ends(steps)

    def _brought_along(self, name: str, step: Suspect) -> tuple[list[Suspect], Suspect | None]:
        """Split a step into suspects among the packages that it brings along, and what remains."""
        before, after = self._changed(step.good), self._changed(step.bad)
        along = {
            other: version
            for other in sorted((before | after).keys() - {name})
            if (version := after.get(other) or installed_version(other))
            and version != (before.get(other) or installed_version(other))
        }
        if not along:
            return [], step
        start = step.good
        if name != PROJECT and step.origin.last_good:
            start = pinning(name, step.origin.last_good).over(start)
        pins = [pinning(*each).pins for each in along.items()]
        both = Side({key: pin for each in pins for key, pin in each.items()}).over(start)
        good, middle, bad = map(self.probes.level, (step.good, both, step.bad))
        if middle is None:
            listed = ", ".join(map(" ".join, along.items()))
            return [], step.noting(f"It brings {listed} along, which could not be tried apart.")
        if not self.probes.scale.advances(good, middle):
            return [], step
        carrier = f"{step.origin.package} {step.origin.first_bad}"
        own = replace(step, good=both) if self.probes.scale.advances(middle, bad) else None
        return self.suspects(start, both, carrier), own


def _moved(side: Side, name: str, move: Side) -> Side:
    """Apply one move to a side. The project's is set directly, as None is the working tree."""
    return Side(side.pins, move.commit) if name == PROJECT else move.over(side)
