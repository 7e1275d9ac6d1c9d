"""Find MediaPipe's 33 keypoints in each frame of some videos, and write VIDEO.npy for each into a folder.

This release of MediaPipe holds its own weights but needs an old numpy, so it gets an environment of its own:

python -m venv detector && detector/bin/pip install mediapipe==0.10.21
detector/bin/python scripts/examples/detect_keypoints.py FOLDER VIDEO...
"""

import sys
from pathlib import Path

import cv2
import mediapipe
import numpy as np


def detect(video):
    """(T, 33, 3) each keypoint's x and y in pixels, and its confidence. A frame with nobody in it is NaN."""
    capture, frames = cv2.VideoCapture(video), []
    # The detector's own smoothing lags behind fast movement, and tracking smooths without lag.
    with mediapipe.solutions.pose.Pose(smooth_landmarks=False) as detector:
        while (image := capture.read()[1]) is not None:
            found = detector.process(cv2.cvtColor(image, cv2.COLOR_BGR2RGB)).pose_landmarks
            rows = [(p.x, p.y, p.visibility) for p in found.landmark] if found else np.full((33, 3), np.nan)
            frames.append(np.multiply(rows, [image.shape[1], image.shape[0], 1]))
    if not frames:
        sys.exit(f"{video} is not a video")
    return np.array(frames)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for video in sys.argv[2:]:
        np.save(output := folder / f"{Path(video).stem}.npy", keypoints := detect(video))
        print(f"wrote {output}: a person in {np.isfinite(keypoints[:, 0, 0]).sum()} of {len(keypoints)} frames")
