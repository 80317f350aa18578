"""Counts right and wrong results. The suite's interpreters import this, so it imports nothing."""

# The number of results checked, the number that were wrong, and the first few of those.
type Tally = tuple[int, int, list[str]]

EXAMPLES = 5


class Checker:
    """Each thread has its own."""

    def __init__(self) -> None:
        self.checked = self.wrong = 0
        self.examples: list[str] = []

    def tally(self) -> Tally:
        return self.checked, self.wrong, self.examples

    def add(self, tally: Tally) -> None:
        self.checked += tally[0]
        self.examples += tally[2][: EXAMPLES - len(self.examples)]
        self.wrong += tally[1]
