"""Reading a motion that a page has sent."""

import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from avatar.motion import Motion, read_motion
from avatar.motion.formats.acclaim import find_skeleton

#: The reader's errors end in advice such as "; give one with the fps option", which a page cannot follow.
_ADVICE = re.compile(r"; [^;]*(option|joint map|name one)[^;]*$")


def read_upload(name: str, content: bytes, skeleton: tuple[str, bytes] | None) -> Motion:
    """The motion in a file of this `name`. An AMC file needs the name and content of its ASF `skeleton`."""
    with TemporaryDirectory() as folder:
        path = Path(folder, Path(name).name)
        path.write_bytes(content)
        if path.suffix.lower() == ".amc":
            if skeleton:
                Path(folder, Path(skeleton[0]).name).write_bytes(skeleton[1])
            try:
                find_skeleton(path)
            except ValueError:
                raise ValueError(f"{name}: an AMC file needs its ASF skeleton, so open that file first") from None
        try:
            return read_motion(path)
        except (ValueError, OSError) as error:
            message = str(error).replace(folder + os.sep, "")
            raise ValueError(
                _ADVICE.sub("; `avatar motions convert` can be told this, and writes a file that opens here", message)
            ) from None
