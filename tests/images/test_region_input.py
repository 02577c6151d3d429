"""Every form of region argument converts to the same regions."""

import numpy as np
import pytest
import shapely

from napari_runlength_cbir import Annotation, CbirError, Region
from napari_runlength_cbir.images.region_input import to_regions

BOX, SHAPE = (2, 3, 4, 5), (10, 12)
REGION = Region.from_box(BOX)
FORMS = [REGION, Annotation(REGION, "a"), shapely.box(3, 2, 8, 6), BOX, np.array(BOX)]
FORMS.append(REGION.to_mask((0, 0, *SHAPE), SHAPE))


def test_each_form_and_any_iterable_of_them_converts():
    for form in FORMS:
        assert [region.box for region in to_regions(form, SHAPE)] == [BOX]
    assert [region.box for region in to_regions(iter(FORMS), SHAPE)] == [BOX] * len(FORMS)
    assert to_regions(None, SHAPE) == to_regions([], SHAPE) == []


@pytest.mark.parametrize(
    "value", ["abcd", 3, (1, 2, 3), (0, 0, np.nan, 1), [None], {"a": 1}, np.ones((3, 3))], ids=repr
)
def test_invalid_region_raises_cbir_error(value):
    with pytest.raises(CbirError, match=r"region must be|mask has shape"):
        to_regions(value, SHAPE)
