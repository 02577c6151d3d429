"""Small synthetic archives, and helpers that inspect or corrupt a store."""

import sqlite3
from contextlib import closing

import numpy as np
from PIL import Image

from napari_runlength_cbir.sample_data.synthetic_tissue import TISSUES, render_tissue


def make_tissue(kind=0, seed=0, shape=(64, 64)):
    """Return synthetic RGB pixels of one of the five `TISSUES`."""
    return render_tissue(np.full(shape, kind, np.uint8), seed)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def write_archive(directory, images_per_class=3, kinds=(1, 2, 4)):
    """Write <tissue>/<tissue><n>.png, and labels.csv, in which the case is c<n>."""
    rows = ["path,label,case"]
    for kind in kinds:
        for index in range(images_per_class):
            name = f"{TISSUES[kind]}/{TISSUES[kind]}{index}.png"
            save_image(directory / name, make_tissue(kind, 100 * kind + index))
            rows.append(f"{name},{TISSUES[kind]},c{index}")
    (directory / "labels.csv").write_text("\n".join(rows))
    return directory


def dump_contents(store):
    """Return everything that a store holds of each item except its id, in a fixed order."""
    items = store.items()
    return sorted(
        (i.name, i.plane, i.box, i.kind, i.label or "", i.case or "", signature.tobytes())
        for i, signature in zip(items, store.signatures(items), strict=True)
    )


def get_labels(store):
    """Return the (label, case) of each file, by name."""
    return {file.name: (file.label, file.case) for file in store.files()}


def summarize_hits(hits):
    return [(hit.name, hit.box, hit.distance) for hit in hits]


def execute_sql(path, script):
    """Modify a store's file directly, bypassing its checksums."""
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA secure_delete = ON; {script}")


def open_read_only(monkeypatch):
    """Make SQLite open every file as it does on read-only media. Permissions do not bind root."""
    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda name, **options: connect(name.replace("=rw", "=ro"), **options)
    )
