"""A seeded mutation fuzzer for file readers. `--fuzz 5000` runs that many cases a file instead of a few."""

import json
import os
import random
import re
import signal
import struct
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

SECONDS, BYTES = 5, 1 << 30  # of CPU time and of further memory, for one case
WORDS = (
    b"0 -0 1 -1 7 0.5 1e-320 1e-9 1e5 1e11 -1e11 1e308 1e999 nan inf 99999999999999999999 1_0 { } # \xff\xfe".split()
)
VALUES = [None, True, 0, -1, 1, 0.5, 10**9, 10**30, 1e-300, 1e300, float("nan"), "", "x", [], [[]], [0], {}, {"": 0}]


def pytest_addoption(parser):
    parser.addoption("--fuzz", type=int, default=40, help="mutations of each fuzzed file")


def mutate_bytes(data, rng):
    # Headers are short and decide the most, so the start is favoured.
    start = int(len(data) * rng.random() ** rng.choice((1, 1, 4)))
    end = start + rng.choice((1, 2, 4, 30, 400))
    middle = rng.choice(
        (b"", b"\xff" * 4, b"\0" * 4, rng.randbytes(end - start), data[start:end] * rng.choice((2, 300)))
    )
    return (
        data[:start] if rng.random() < 0.1 else data[:start] + middle + data[rng.choice((end, start + len(middle))) :]
    )


def mutate_text(data, rng):
    separator = rng.choice((rb"(\s+)", rb"(\s+)", rb"(\n)"))
    parts = re.split(separator, data)
    at = 2 * int((len(parts) + 1) // 2 * rng.random() ** rng.choice((1, 4)))
    old, new = parts[at], rng.choice((rng.choice(WORDS), rng.choice(parts[::2]), b""))
    match rng.randrange(8):
        case 0:
            return mutate_bytes(data, rng)
        case 1:
            return b"".join(new if part == old else part for part in parts)
        case 2:  # every number of a line, or of every line that starts as it does
            first = re.escape((old.split() or [b""])[0])
            number = rng.choice(WORDS)
            return re.sub(rb"(?m)^\s*?" + first + rb".*", lambda line: re.sub(rb"-?[\d.]+", number, line[0]), data)
    return b"".join([*parts[:at], new, *parts[at + 1 :]])


def mutate_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        near = isinstance(value, int | float) and abs(value) < 1e9 and rng.random() < 0.5
        return (
            rng.choice((value + 1, value - 1, -value, value * 1000))
            if near
            else json.loads(json.dumps(rng.choice(VALUES)))
        )
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.12:
        del value[key]
    else:
        value[key] = mutate_value(value[key], rng)
    return value


def mutate_json(data, rng):
    try:
        return (
            json.dumps(mutate_value(json.loads(data), rng)).encode() if rng.random() < 0.9 else mutate_text(data, rng)
        )
    except ValueError:  # an earlier mutation broke it
        return data


def mutate_glb(data, rng):
    end = 20 + int.from_bytes(data[12:16], "little")
    if rng.random() < 0.2 or end > len(data):
        return mutate_bytes(data, rng)
    text = mutate_json(data[20:end], rng)
    return struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text + data[end:]), len(text), b"JSON") + text + data[end:]


MUTATORS = {"bytes": mutate_bytes, "text": mutate_text, "json": mutate_json, "glb": mutate_glb}


class OverTime(BaseException):
    pass


def ran_out_of_memory(error):
    """Readers turn any error into a ValueError, which would hide an attempt to take more than the cap."""
    return error is not None and (isinstance(error, MemoryError) or ran_out_of_memory(error.__context__))


@contextmanager
def capped():
    """Allow the block only `SECONDS` and `BYTES`."""
    if not Path("/proc/self/statm").exists():
        pytest.skip("memory is capped on Linux only")
    import resource

    def stop(*_):
        raise OverTime

    limits, handler = resource.getrlimit(resource.RLIMIT_AS), signal.signal(signal.SIGVTALRM, stop)
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + BYTES, limits[1]))
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
    children = os.times().children_user
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, handler)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        if os.times().children_user > children + SECONDS:
            raise OverTime


@pytest.fixture
def fuzz(request):
    """fuzz(path, kind, read): however `path` is damaged, `read()` returns or raises a ValueError that names it."""

    def run(path, kind, read):
        original, faults, refused = path.read_bytes(), {}, 0
        read()
        for case in range(request.config.getoption("fuzz")):
            rng, data = random.Random(case), original
            if case % 10 == 9:
                data = data[: rng.randrange(len(data))]
            else:
                for _ in range(rng.choice((1, 1, 2, 4))):
                    data = MUTATORS[kind](data, rng)
            path.write_bytes(data)
            try:
                with capped():
                    read()
            except (Exception, OverTime) as error:
                if isinstance(error, ValueError) and path.stem in str(error) and not ran_out_of_memory(error):
                    refused += 1
                    continue
                ours = [
                    frame
                    for frame in traceback.extract_tb(error.__traceback__)
                    if "site-packages" not in frame.filename
                ]
                place = f"{type(error).__name__} at {Path(ours[-1].filename).name}:{ours[-1].lineno}"
                if faults.setdefault(place, f"case {case}: {str(error)[:120]}").startswith(f"case {case}:"):
                    path.with_stem(f"case{case}").write_bytes(data)
        path.write_bytes(original)
        assert not faults, "\n".join([f"In {path.parent}:", *(f"{place}, {first}" for place, first in faults.items())])
        assert refused

    return run
