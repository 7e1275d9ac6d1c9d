"""The live viewer's motions: a button for each sample, and for each clip that the user names or opens."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from avatar.motion.samples import sample_motions
from avatar.viewer.stage import Stage
from avatar.viewer.uploads import read_upload
from shapegym.envs.policy import Policy
from shapegym.motions.clips import Clip
from shapegym.playback.live import Live

_BUTTONS_A_ROW = 3


class MotionControls:
    """Has `tracker` perform on `live`, beginning with the first of `clips`. Reading and retargeting go on aside."""

    def __init__(self, stage: Stage, live: Live, tracker: Policy, clips: Sequence[Clip] = ()) -> None:
        self._stage, self._live, self._tracker = stage, live, tracker
        self._worker = ThreadPoolExecutor(1)
        self._coming: Future[Clip] | None = None
        self.preparing = ""  #: The name of the clip that is next, if any.
        self._skeleton: tuple[str, bytes] | None = None
        self._own: dict[str, Any] = {}  # the buttons of the user's clips
        self._folder, names = stage.gui.add_folder("Perform"), list(sample_motions())
        with self._folder:
            for first in range(0, len(names), _BUTTONS_A_ROW):
                row = stage.gui.add_button_group("" if first else "Samples", names[first:][:_BUTTONS_A_ROW])
                stage.on(row.on_click, self._choose_sample)
        self._order = self._folder.order
        for clip in clips:
            self._offer(clip)
        stage.server.on_client_connect(self._offer_upload)
        if clips:
            self._repeat(clips[0])

    def update(self) -> None:
        """Begin the performance that was asked for, once it is ready."""
        if self._coming and self._coming.done():
            ready, self._coming, self.preparing = self._coming, None, ""
            try:
                self._live.perform(clip := ready.result(), self._tracker)
            except (ValueError, OSError) as error:
                self._stage.complain(error)
                return
            if clip.kind not in sample_motions():
                self._offer(clip)

    def _prepare(self, name: str, read: Callable[[], Clip]) -> None:
        shape = self._live.shape

        def retargeted() -> Clip:
            (clip := read()).retargeted(shape)  # which keeps its result
            return clip

        if self._coming:
            self._coming.cancel()
        self._coming, self.preparing = self._worker.submit(retargeted), name

    def _choose_sample(self, event: Any) -> None:
        name = event.target.value
        self._prepare(name, partial(Clip.read, sample_motions()[name], name, name))

    def _repeat(self, clip: Clip, _: Any = None) -> None:
        self._prepare(clip.name, lambda: clip)

    def _offer(self, clip: Clip) -> None:
        if earlier := self._own.get(clip.name):
            earlier.remove()
        with self._folder:
            self._own[clip.name] = button = self._stage.gui.add_button(clip.name)
        self._stage.on(button.on_click, partial(self._repeat, clip))

    def _offer_upload(self, client: Any) -> None:
        """Each page has a button of its own: viser replays a shared one's progress to every page that loads later."""
        hint = "A motion file to simulate. For an AMC file, open its ASF first"
        self._stage.on(
            client.gui.add_upload_button("Open a motion", hint=hint, order=self._order).on_upload, self._open
        )

    def _open(self, event: Any) -> None:
        name, content, skeleton = event.target.value.name, event.target.value.content, self._skeleton
        if Path(name).suffix.lower() == ".asf":
            self._skeleton = name, content
            event.client.add_notification(name, "Now open an AMC file of this skeleton.", auto_close_seconds=12)
        else:
            self._prepare(name, lambda: Clip.of(read_upload(name, content, skeleton), name))
