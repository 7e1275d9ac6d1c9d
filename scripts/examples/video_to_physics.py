"""From a video of one person to that person's body performing the same movement in physics.

python scripts/examples/video_to_physics.py VIDEO... --detector detector/bin/python [--cameras Calib.toml]

The pose detector is your own install; detect_keypoints.py, beside this file, says how to make it.
"""

import subprocess
import tempfile
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import tyro

import avatar
import shapegym


def main(
    videos: tuple[Path, ...], /, detector: Path, cameras: Path | None = None, output: Path = Path("simulated.glb")
) -> None:
    """Follow the person in one video, or in several that are synchronised and calibrated.

    Args:
        detector: the Python that has MediaPipe.
        cameras: the calibration, with a camera for each video. One video needs none.
        output: the simulated performance, in the person's skin.
    """
    keypoints = []
    for video in videos:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([detector, Path(__file__).with_name("detect_keypoints.py"), folder, video], check=True)
            keypoints.append(np.load(Path(folder) / f"{video.stem}.npy"))
    frames = imageio_ffmpeg.read_frames(videos[0])
    about = next(frames)
    frames.close()

    model, views = avatar.load(), cameras or avatar.Camera.guess(*about["size"])
    track = avatar.track_keypoints(keypoints, "mediapipe", cameras=views, fps=about["fps"], model=model)
    print(track)

    body = shapegym.BodyShape.from_avatar(model, track.shape)
    result = shapegym.imitate(track.motion, body, skills=None)
    print("followed to the end" if result.lost_at is None else f"lost after {result.lost_at:.1f} s", end=", ")
    print(f"with a mean link error of {1000 * result.link_error.mean():.0f} mm")

    skin = model.skin(track.shape)
    avatar.write_animation(skin, skin.retarget(shapegym.as_motion(body, result.qpos)), output)
    print(f"wrote {output}")


if __name__ == "__main__":
    tyro.cli(main)
