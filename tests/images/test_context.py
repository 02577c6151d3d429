import numpy as np
import pytest
from phantoms import add_scanner_noise, make_chest_slice

from napari_runlength_cbir import CbirError
from napari_runlength_cbir.images.context import read_context_sample
from napari_runlength_cbir.images.regions import Region
from napari_runlength_cbir.images.sample import HOUNSFIELD
from napari_runlength_cbir.images.source import ImageSource


def test_ct_context_includes_slice_and_lungs_at_working_resolution():
    values, lungs = make_chest_slice()
    source = ImageSource.from_array(add_scanner_noise(values), mpp=700, kind=HOUNSFIELD)
    fissure = Region.from_box((300, 100, 2, 80))
    sample = read_context_sample(source, Region.from_box((200, 100, 80, 70)), 2, landmarks=fissure)
    assert (sample.pixels.shape, sample.spacing) == ((256, 256, 1), 1400)
    assert sample.mask[100:140, 50:85].all()
    assert sample.mask.sum() == 40 * 35
    assert np.mean(sample.organ == lungs[::2, ::2]) > 0.99
    assert np.argwhere(sample.landmarks).tolist() == [[150, x] for x in range(50, 90)]


def test_organ_argument_replaces_detection():
    values, lungs = make_chest_slice()
    lungs[:, 256:] = False
    source = ImageSource.from_array(add_scanner_noise(values), kind=HOUNSFIELD)
    assert np.array_equal(
        read_context_sample(source, None, 1, Region.from_mask(lungs)).organ, lungs
    )


@pytest.mark.parametrize(
    ("box", "expected_size"),
    [((50_000, 70_000, 100, 100), 612), ((9, 9, 90_000, 90_000), 2048), (None, 2048)],
)
def test_context_size_is_bounded_on_large_slide(box, expected_size):
    pink = np.array([200, 120, 180], np.uint8)
    levels = [np.broadcast_to(pink, (102_400 // n, 102_400 // n, 3)) for n in (1, 16, 64)]
    sample = read_context_sample(ImageSource.from_array(levels), box and Region.from_box(box), 1)
    assert sample.pixels.shape == (expected_size, expected_size, 3)
    assert sample.organ.all()
    assert sample.mask is None or sample.mask.sum() == min(box[2], expected_size) ** 2


def test_region_outside_image_or_on_nan_is_rejected():
    pixels = np.ones((200, 200), "f4")
    pixels[:100] = np.nan
    for box in ((300, 300, 50, 50), (10, 10, 50, 50)):
        with pytest.raises(CbirError, match="region"):
            read_context_sample(ImageSource.from_array(pixels), Region.from_box(box), 1)
