"""Seeded mutation fuzzing of the project's parsers, in a process with resource limits."""

import logging
import random
import re
import sys
import warnings

from napari_runlength_cbir import CbirError, read_annotations
from napari_runlength_cbir.images.loader import open_planes
from napari_runlength_cbir.store.label_table import read_label_table

_MAX_DATA_BYTES, _MAX_CPU_SECONDS = 4_000_000_000, 120
_TOKENS = [b"0", b"-1", b"1e999", b"NaN", b"9" * 12, b"null", b"[]", b"{}", b'"', b"", b"\0", b"<"]


def limit_resources():
    """Cap the memory and CPU time of this process, and silence the decoders."""
    warnings.simplefilter("ignore")
    logging.disable()
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_DATA_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_SECONDS,) * 2)


def _read_image(path):
    for plane in open_planes(path)[:3]:
        with plane:
            plane.read_patch((0, 0, 64, 64))


_PARSERS = {"image": _read_image, "table": read_label_table, "annotations": read_annotations}


def _mutate_bytes(data, rng, keep_size):
    """Overwrite a few bytes, or replace a few numbers and strings by extreme tokens."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        matches = list(re.finditer(rb'[\d.]+|"\w+"', data))
        if matches and rng.random() < 0.5:
            start, stop = rng.choice(matches).span()
            token = rng.choice(_TOKENS)
            data[start:stop] = token[: stop - start].ljust(stop - start) if keep_size else token
        elif data:
            data[rng.randrange(min(len(data), 1200))] = rng.choice([0, 255, rng.randrange(256)])
    return data


def fuzz_file(parser_name, path, case_count):
    """Parse mutations of `path`, and return a description of each unexpected exception."""
    parse_file, original, failures = _PARSERS[parser_name], path.read_bytes(), []
    parse_file(path)
    for seed in range(case_count):
        is_binary = path.suffix in (".tif", ".svs", ".dcm")
        path.write_bytes(_mutate_bytes(original, random.Random(seed), is_binary))
        try:
            parse_file(path)
        except CbirError as error:
            if isinstance(error.__cause__, MemoryError):
                failures.append(f"seed {seed}: exceeded the memory limit")
        except Exception as error:
            failures.append(f"seed {seed}: {error!r}")
    return failures
