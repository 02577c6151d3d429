"""Kill a painting process at random times, and report what its database retained.

This runs as its own single-threaded process, so that it can fork without importing again.
"""

import json
import os
import random
import signal
import sqlite3
import sys
import time
from contextlib import closing
from itertools import count

from napari_runlength_cbir.annotations.database import AnnotationDatabase
from napari_runlength_cbir.annotations.image_id import ImageId


def paint_until_killed(path, pipe):
    """Paint stroke n at y = 10 n, and write one byte to `pipe` after each."""
    annotations = AnnotationDatabase(path).open_annotations(ImageId("slide"))
    for number in count(len(annotations)):
        with annotations.transaction("Paint"):
            if (name := f"class {number % 20}") not in annotations.classes:
                annotations.classes.add(name)
            annotations.paint_stroke([(10 * number, 0), (10 * number, 50)], 2, name)
        os.write(pipe, b".")


def run_round(path, delay_seconds, awaited_strokes):
    reader, writer = os.pipe()
    if (process_id := os.fork()) == 0:
        try:
            paint_until_killed(path, writer)
        finally:
            os._exit(1)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        confirmed_count = len(pipe.read(awaited_strokes))
        time.sleep(delay_seconds)
        os.kill(process_id, signal.SIGKILL)
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        confirmed_count += len(pipe.read())
    annotations = AnnotationDatabase(path).open_annotations(ImageId("slide"))
    with closing(sqlite3.connect(path)) as connection:
        integrity = connection.execute("PRAGMA integrity_check").fetchone()[0]
    strokes = [[obj.box[0] + 2, annotations.get_class(obj).name] for obj in annotations]
    return [exit_code, integrity, confirmed_count, strokes]


if __name__ == "__main__":
    rng = random.Random(0)
    # The first rounds do not wait for a stroke, so they can interrupt the creation of the file.
    rounds = [run_round(sys.argv[1], rng.uniform(0, 0.02), int(n >= 5)) for n in range(50)]
    print(json.dumps(rounds))
