"""A program that prints the points of the C3D file that it is given, as an .npz file.

ezc3d crashes, hangs or fills the memory on some damaged files, so it runs in a process that may be lost.
"""

import io
import sys
from pathlib import Path

import ezc3d
import numpy as np

_BLOCK, _BIG_ENDIAN = 512, 86


def main(path: Path) -> None:
    if sys.platform == "linux":
        import resource

        held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        allowed, ceiling = held + 300_000_000 + 60 * path.stat().st_size, resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (allowed if ceiling < 0 else min(allowed, ceiling), ceiling))
    content = ezc3d.c3d(str(path))
    group, points = content["parameters"]["POINT"], content["data"]["points"][:3].T
    with path.open("rb") as file:  # ezc3d corrects the header to what is left of a file, so it is read again here
        header = file.read(_BLOCK)
        file.seek(max(0, header[0] - 1) * _BLOCK + 3)
        first, last = np.frombuffer(header[6:10], ">u2" if file.read(1)[0] == _BIG_ENDIAN else "<u2").tolist()
    if len(points) < last - first:
        raise ValueError(f"it is cut short, with {len(points):,} of its {last - first + 1:,} frames")
    labels = [label for name in ("", *"23456789") for label in group.get(f"LABELS{name}", {}).get("value", ())]
    if not 0 < points.shape[1] <= len(labels):
        raise ValueError(f"it has {points.shape[1]} points, and labels for {len(labels)}")
    facts = {"fps": content["header"]["points"]["frame_rate"], "unit": "".join(group["UNITS"]["value"][:1])}
    np.savez(buffer := io.BytesIO(), points=points, labels=labels[: points.shape[1]], **facts)
    sys.stdout.buffer.write(buffer.getvalue())


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except Exception as error:
        sys.exit(str(error) or type(error).__name__)
