"""Sides and ranges of versions, on generated input. Records are in test_history.py."""

from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from tunewatch.core.errors import UsageError
from tunewatch.core.stack import canonical_name
from tunewatch.stacks import releases
from tunewatch.stacks.releases import Release, choose_releases
from tunewatch.stacks.sides import parse_side
from tunewatch.stacks.sources import Sources

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
NAMES = st.from_regex(r"[A-Za-z][a-z0-9]{0,5}([-_.][a-z0-9]{1,4})?", fullmatch=True)
VERSIONS = st.from_regex(r"[0-9]\.[1-9]?[0-9](rc[0-9]|\.post[0-9])?", fullmatch=True).map(Version)
PINS = st.lists(
    st.tuples(NAMES, VERSIONS), max_size=4, unique_by=lambda pin: canonical_name(pin[0])
)


@seeded
@given(PINS, st.sampled_from([None, "HEAD~2", "v1.0^"]), st.sampled_from([",", ", ", " ,"]))
def test_a_side_reads_back_from_its_text(pins, commit, comma):
    parts = [f"{name}=={version}" for name, version in pins]
    if commit:
        parts.append(f"commit={commit}")
    side = parse_side(comma.join(parts) or "installed")
    assert {name: str(pin.specifier) for name, pin in side.pins.items()} == {
        canonical_name(name): f"=={version}" for name, version in pins
    }
    assert side.commit == commit and parse_side(str(side)) == side


@seeded
@given(
    st.lists(st.sampled_from([*"ab1.-=,; $\n'@", "==", "--", "commit=", "installed"]), max_size=8)
)
def test_any_text_is_refused_or_gives_nothing_that_reads_as_an_option(pieces):
    with mock.patch.object(releases, "list_releases", return_value=[Release(Version("1"))]):
        try:
            side = parse_side("".join(pieces))
        except UsageError as error:
            assert "\n" not in str(error)
        else:
            words = [*map(str, side.pins.values()), side.commit or ""]
            assert not any(word.startswith("-") or "\n" in word for word in words)


@seeded
@given(st.dictionaries(VERSIONS, st.booleans(), min_size=1, max_size=12), st.data())
def test_a_range_has_its_ends_and_what_is_offered_between_them(yanked, data):
    known = [Release(version, yanked=yanked[version]) for version in sorted(yanked)]
    low, high = sorted(data.draw(st.sampled_from(sorted(yanked))) for _ in range(2))

    def newest(_, __, below):
        return max((each for each in yanked if each < below), default=None)

    with mock.patch.multiple(releases, list_releases=lambda *_: known, _chosen_by_uv=newest):
        chosen = [each.version for each in choose_releases("demo", [f"{low}..{high}"], Sources())]
        between = {v for v in yanked if low < v < high and not (yanked[v] or v.is_prerelease)}
        assert chosen == sorted(between | {low, high})
        if low != high:
            with pytest.raises(UsageError, match="reversed"):
                choose_releases("demo", [f"{high}..{low}"], Sources())
