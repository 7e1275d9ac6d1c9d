"""Whether `shapegym play --web` keeps up with real time, with Chromium connected. Needs the dev extra."""

import shutil
import threading
import time

from playwright.sync_api import sync_playwright

import shapegym
from avatar.viewer.stage import FRAME_RATE, Stage
from shapegym.playback.live import Live
from shapegym.playback.web import Playground

SECONDS = 10


def main() -> None:
    policy, stage, frames = shapegym.load_policy("location"), Stage("benchmark", "+z", port=0), []
    playground = Playground(stage, Live(policy, shapegym.sample_avatars(1)[0]), policy)

    def advance() -> None:
        playground.advance()
        frames.append((time.monotonic(), time.process_time()))

    server = threading.Thread(target=stage.run, args=[advance])
    server.start()
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-background-networking", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.goto(stage.server.url)
        page.get_by_role("status").wait_for()
        first = len(frames)
        time.sleep(SECONDS)
        stage.close()
        server.join()
    count = len(frames) - 1 - first
    wall, cpu = (last - start for start, last in zip(frames[first], frames[-1], strict=True))
    print(f"{count / wall / FRAME_RATE:.3f} of real time; {1000 * cpu / count:.1f} ms of the server's CPU a frame")


if __name__ == "__main__":
    main()
