"""When a long watch may spare a case its pairs, on made-up footprints."""

from dataclasses import replace

import pytest

from tunewatch.core.footprint import Footprint, Survey
from tunewatch.tracking.difference import Difference

OLD = Footprint(calls={"step": 1}, code={"step": "a", "merge": "a"}, values={"SIZE": "1"})
NEW = replace(OLD, code={"step": "a", "merge": "b"})
WATCHED = replace(OLD, code={"step": "a"})


def difference_from(new):
    return Difference([Survey(OLD), Survey(new)], is_screened=False, threshold=0.05)


@pytest.mark.parametrize(
    "change",
    [
        {"code": {"step": "b", "merge": "b"}},
        {"code": OLD.code, "values": {"SIZE": "2"}},
        {"calls": {"step": 2}},
        {"operators": {"aten::mm": 1}},
        {"state": {"the threads": "2"}},
        {"files": {"table.bin": "/table.bin"}},
        {"seconds": 1.0},
        {"blind": "it works with another process"},
    ],
)
def test_a_case_that_differs_in_what_it_ran_is_timed_without_a_watch(change):
    difference = difference_from(replace(NEW, **change))
    assert difference.reason and not difference.needs_watch


def test_a_watch_with_equal_footprints_becomes_the_basis():
    difference = difference_from(NEW)
    assert difference.needs_watch
    difference.add_watch([Survey(WATCHED, calls=1300), Survey(WATCHED, calls=1200)])
    assert difference.reason is None and not difference.needs_watch
    assert difference.basis.endswith("did not run in 1,200 calls")


@pytest.mark.parametrize("new", [Survey(), Survey(replace(WATCHED, values={"SIZE": "2"}))])
def test_a_watch_that_fails_or_differs_leaves_the_case_to_be_timed(new):
    difference = difference_from(NEW)
    difference.add_watch([Survey(WATCHED), new])
    assert (difference.reason, difference.needs_watch) == ("the code of merge differs", False)


def test_the_reason_names_code_that_ran_before_code_that_did_not():
    difference = difference_from(replace(NEW, code={"step": "b", "merge": "b"}))
    assert difference.reason == "the code of step differs"
