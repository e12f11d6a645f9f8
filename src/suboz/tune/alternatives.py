"""What else the launcher could make of a recorded compile: the shipped policy's object, and the old plan's.

They are compiled during the recording. So a tune knows what every file will be in a build, even one that its
budget does not reach.
"""

import os

from suboz.compiler.command import Compile, classify
from suboz.compiler.process import Guard
from suboz.compiler.triple import lacks_system
from suboz.shipped.compile import compile_shipped
from suboz.tune.plan import read_plan
from suboz.tune.replay import replay, target_of

SHIPPED, PLANNED, FRAMES = "shipped", "planned", "frames"  # fields of a note, and suffixes of objects
_FRAME_SIZES = ["-fstack-size-section"]  # the linker does not put them in the image


def keep_alternatives(command: Compile, key: str, base: str, old_plan: str) -> dict[str, object]:
    """Leaves objects named BASE.SUFFIX, and returns what to add to the note."""

    def private(suffix: str) -> Compile:
        copy = classify(command.private_argv(f"{base}.{suffix}"))
        assert isinstance(copy, Compile)
        return copy

    note: dict[str, object] = {}
    if "SUBOZ_POLICY" not in os.environ and (applied := compile_shipped(private(SHIPPED), _FRAME_SIZES)):
        note[SHIPPED] = [applied.options, applied.has_frame_pointer, applied.decisions]
    for entry in read_plan(old_plan, key):
        if replay(private(PLANNED), entry, _FRAME_SIZES) is not None:
            note[PLANNED] = entry.code
            break
    if note and lacks_system(target_of(command), command.words):  # to hold their stack against clang's own
        with Guard() as guard:
            note[FRAMES] = not guard.wait(guard.spawn(command.private_argv(f"{base}.{FRAMES}", _FRAME_SIZES)))
    return note
