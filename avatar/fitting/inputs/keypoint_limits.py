"""How many keypoints may be read. A small file can describe far more, so readers ask before they make room."""

MAX_BYTES = 500_000_000
MAX_FRAMES = 100_000
MAX_KEYPOINTS = 2_000  #: In a frame.
MAX_POINTS = 20_000_000  #: Over all frames and cameras.


def check_counts(frames: float, keypoints: int, cameras: int = 1) -> None:
    """Refuse so many `frames`, including any that are skipped, of so many `keypoints` each."""
    for count, limit, name in (
        (frames, MAX_FRAMES, "frames"),
        (keypoints, MAX_KEYPOINTS, "keypoints in a frame"),
        (cameras * frames * keypoints, MAX_POINTS, "keypoints in all"),
    ):
        if count > limit:
            raise ValueError(f"there are {count:,.0f} {name}, and the limit is {limit:,}")
