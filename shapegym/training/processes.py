"""Worker processes that simulate for a learner, each on one thread and with a pipe to it."""

import signal
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

import torch


class Processes:
    """One process for each of `arguments`, which runs `work(pipe, *arguments)` until the learner has gone."""

    def __init__(self, work: Callable[..., None], arguments: Sequence[tuple]) -> None:
        context = torch.multiprocessing.get_context("spawn")
        self._pipes, self._processes = [], []
        for _ in arguments:
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, work), daemon=True)
            process.start()
            theirs.close()
            self._pipes.append(ours)
            self._processes.append(process)
        # Sent afterwards, or each start would wait for the last worker's imports.
        for pipe, own in zip(self._pipes, arguments, strict=True):
            pipe.send(own)

    def send(self, message: Any) -> None:
        """To every process."""
        self._with_each(lambda pipe: pipe.send(message))

    def receive(self) -> list[Any]:
        """Wait for one message from each."""
        return self._with_each(Connection.recv)

    def _with_each(self, use: Callable[[Connection], Any]) -> list[Any]:
        try:
            return list(map(use, self._pipes))
        except (EOFError, ConnectionError):
            raise ChildProcessError("A simulation worker stopped; --resume continues from the checkpoint") from None

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            process.join()


def _serve(pipe: Connection, work: Callable[..., None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    try:
        work(pipe, *pipe.recv())
    except (EOFError, ConnectionError):  # the learner has gone
        return
