from types import SimpleNamespace

import pytest

from shapegym.training.loop import RunLoop


class Trainer:
    """Each update takes ten seconds of its own clock, and a hundred samples."""

    def __init__(self):
        self.samples, self.now, self.saves = 0, 5000.0, []
        self.record = {"seconds": 7.0, "curve": []}

    def iterate(self):
        self.samples, self.now = self.samples + 100, self.now + 10
        return {"kl": 1 / 3}

    def tally(self):
        return {"reward": 2.0}

    def loop(self, minutes, checkpoint_seconds):
        return RunLoop(self.record, lambda: self.saves.append(self.samples), minutes, checkpoint_seconds)


@pytest.fixture
def trainer(monkeypatch):
    trainer = Trainer()
    monkeypatch.setattr("shapegym.training.loop.time", SimpleNamespace(monotonic=lambda: trainer.now))
    return trainer


def test_a_run_saves_at_intervals_and_when_its_time_is_up(trainer):
    loop = trainer.loop(minutes=1.5, checkpoint_seconds=35)
    loop.train(trainer, 10**9)
    assert loop.out_of_time and trainer.saves == [400, 800, 900] and trainer.record["seconds"] == 97
    assert [point["samples"] for point in trainer.record["curve"]] == [400, 800, 900]
    assert trainer.record["curve"][-1] == {"samples": 900, "seconds": 97, "reward": 2.0, "kl": 0.3333}


@pytest.mark.parametrize("minutes, total, done, samples", [(0, 900, 900, 100), (9, 250, 900, 300), (9, 900, 200, 200)])
def test_the_first_limit_ends_a_run_after_at_least_one_update(trainer, minutes, total, done, samples):
    trainer.loop(minutes, 600).train(trainer, total, done=lambda: trainer.samples >= done)
    assert trainer.saves == [samples]


def test_a_finished_run_is_not_trained_further(trainer):
    trainer.samples = 300
    trainer.loop(9, 600).train(trainer, 300)
    assert trainer.saves == [300] and trainer.record == {"seconds": 7.0, "curve": []}
