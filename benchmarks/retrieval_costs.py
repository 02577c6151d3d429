"""The timed part of retrieval.py: signature computation, fitting and feedback."""

import io
from dataclasses import replace
from functools import partial

import imagecodecs
import numpy as np
from common import compare_interleaved
from PIL import Image

import napari_runlength_cbir as cbir
from napari_runlength_cbir.images.sample import Sample, get_kind_for_channel_count
from napari_runlength_cbir.search.feedback import FEEDBACK_METHODS, compute_feedback_distances
from napari_runlength_cbir.search.ranker import TrainingSet
from napari_runlength_cbir.search.rankings import fit_ranker
from napari_runlength_cbir.search.top_k import select_top_k
from napari_runlength_cbir.signatures.methods import FeatureExtractor

TOP = 10


def encode_jpeg(pixels, quality=75):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def measure_signature_costs(image, results):
    """Time signature computation against JPEG decoding, and other input against 8-bit RGB."""
    rgb = np.asarray(Image.fromarray(image).convert("RGB"))
    rgb = np.pad(rgb, [(0, 256), (0, 256), (0, 0)], "reflect")[:256, :256].copy()
    extractor, encoded, rgb_sample = (
        FeatureExtractor.from_name(),
        encode_jpeg(rgb),
        Sample(rgb, None, "RGB", (0, 255)),
    )
    other_types = {
        "16-bit": replace(rgb_sample, pixels=rgb.astype(np.uint16) * 257, value_range=(0, 65535)),
        "float32": replace(rgb_sample, pixels=rgb.astype(np.float32)),
        "float64": replace(rgb_sample, pixels=rgb / 255, value_range=(0, 1)),
        "masked": replace(rgb_sample, mask=np.hypot(*np.mgrid[-128:128, -128:128]) <= 128),
    } | {
        get_kind_for_channel_count(n): replace(
            rgb_sample, pixels=np.tile(rgb, 22)[..., :n].copy(), kind=get_kind_for_channel_count(n)
        )
        for n in (1, 2, 8, 64)
    }
    crops = {f"{n} px": replace(rgb_sample, pixels=rgb[:n, :n].copy()) for n in (256, 128, 64, 32)}
    calls = {
        name: partial(extractor.compute_signature, sample)
        for name, sample in (crops | other_types).items()
    }
    calls["public"] = partial(cbir.signature, rgb)
    calls["imagecodecs"] = partial(imagecodecs.jpeg_decode, encoded)
    calls["Pillow"] = lambda: np.asarray(Image.open(io.BytesIO(encoded)))
    times = compare_interleaved(calls, rounds=100)
    for name in crops:
        results.add_row(f"signature of {name}", times[name] * 1e6, "us")
    for decoder in ("imagecodecs", "Pillow"):
        ratio, notes = times["public"] / times[decoder], f"{times[decoder] * 1e6:.0f} us to decode"
        results.add_row(
            f"signature() of 256 px over {decoder}'s JPEG", ratio, "x", at_most=4, notes=notes
        )
    for name, sample in other_types.items():
        ratio = times[name] / sample.pixels.size / (times["256 px"] / rgb.size)
        results.add_row(f"signature of {name}, per value, over 8-bit RGB", ratio, "x", at_most=3)
    for name, sample in (("RGB", rgb_sample), ("64-channel", other_types["64-channel"])):
        size = extractor.method.pack_signatures(extractor.compute_signature(sample)).nbytes
        results.add_row(f"stored signature, {name}", size, "bytes", at_most=1024)


def measure_search_costs(training, results):
    """Time fitting and feedback, on real signatures that are repeated with noise."""
    rng = np.random.default_rng(0)
    rows = rng.integers(len(training.signatures), size=20_000)
    signatures = training.signatures[rows]
    signatures += 0.02 * rng.standard_normal(signatures.shape, np.float32)
    columns = training.labels[rows], training.groups[rows], training.categories[rows]
    large_training_set = TrainingSet(training.layout, signatures, *columns)
    fits = {
        name: partial(fit_ranker, name, large_training_set) for name in ("appearance", "labels")
    }
    for name, time in compare_interleaved(fits, rounds=3).items():
        results.add_row(f"fitting {name}, 20,000 items", time, "s")

    ranker = fits["appearance"]()
    vectors = np.tile(ranker.embed_signatures(signatures), (50, 1))
    vectors += rng.integers(-300, 300, vectors.shape, np.int16)
    query, allowed = signatures[:1], np.ones(len(vectors), bool)

    def run_search(rule, judged_count):
        judged_signatures, is_relevant = (
            signatures[1 : judged_count + 1],
            large_training_set.labels[1 : judged_count + 1] == large_training_set.labels[0],
        )
        distances = compute_feedback_distances(
            rule,
            ranker,
            query,
            judged_signatures[is_relevant],
            judged_signatures[~is_relevant],
            vectors,
            allowed,
        )
        return select_top_k(distances, TOP, allowed)

    calls = {
        f"{rule}, {n} judged": partial(run_search, rule, n)
        for rule in FEEDBACK_METHODS
        for n in (20, 100)
    }
    times = compare_interleaved(calls | {"baseline": partial(run_search, None, 0)})
    results.add_row("ranking without feedback of 1,000,000 vectors", times["baseline"] * 1e3, "ms")
    for name in calls:
        results.add_row(
            f"feedback over that: {name}", times[name] / times["baseline"], "x", at_most=5
        )
