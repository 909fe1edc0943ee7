"""Another client that gets in between a plan and its write."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

from placement.turns import OneAtATime


@contextmanager
def before_writes(ledger, *rivals):
    """Call one of these before each of the next writes. All must get their turn."""
    write, waiting = ledger.write, list(rivals)

    def disturbed(*arguments, **options):
        del ledger.write
        # As if through another worker, where it would not wait for the first to end.
        with patch.object(OneAtATime, "turn", lambda *_, **__: nullcontext()):
            waiting.pop(0)()
        if waiting:
            ledger.write = disturbed
        return write(*arguments, **options)

    ledger.write = disturbed
    yield
    assert not waiting
