"""Keep track of why a case may take another time on the new side, if it may."""

from collections.abc import Sequence

from tunewatch.analysis import footprints
from tunewatch.core.footprint import Survey
from tunewatch.stacks.contents import first_differing_file


class Difference:
    """What two sides' surveys show. Its `reason` is None if the case need not be timed.

    A case that `is_screened` differs only if its work moves by about the `threshold`.
    """

    def __init__(self, surveys: Sequence[Survey], is_screened: bool, threshold: float) -> None:
        old, new = (survey.footprint for survey in surveys)
        self.basis = footprints.basis_of(new)
        if is_screened:
            self.reason = footprints.sign_of_change(old, new, threshold)
        else:
            self.reason = footprints.first_difference(old, new, first_differing_file)
        # A long watch may show that the case never calls the code that differs.
        self.needs_watch = footprints.only_unrun_code_differs(old, new, first_differing_file)

    def add_watch(self, surveys: Sequence[Survey]) -> None:
        """Take the surveys that leave out the methods which never ran."""
        self.needs_watch = False
        old, new = (survey.footprint for survey in surveys)
        if footprints.first_difference(old, new, first_differing_file) is None:
            self.reason = None
            self.basis = footprints.basis_of(new, min(survey.calls for survey in surveys))
