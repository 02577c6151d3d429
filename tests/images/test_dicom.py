"""CT is read in Hounsfield units, with its spacing and without header text."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate
from synthetic_vendors import make_sequence, write_ct, write_dicom

from napari_runlength_cbir import CbirError, ImageSource, Store, open_image
from napari_runlength_cbir.images.discovery import find_images
from napari_runlength_cbir.images.loader import ImageMetadataWarning, open_planes
from napari_runlength_cbir.images.sample import HOUNSFIELD

HU = np.random.default_rng(0).integers(-1000, 900, (64, 80)).astype(np.int16)
STORED = (HU + 1024).astype(np.uint16)


@pytest.mark.parametrize(
    ("stored", "attributes"),
    [
        (STORED, {}),
        (STORED, {"syntax": uid.ImplicitVRLittleEndian}),
        (STORED, {"syntax": uid.DeflatedExplicitVRLittleEndian}),
        (STORED, {"PhotometricInterpretation": "MONOCHROME1"}),
        (STORED | 0x8000, {"BitsStored": 12, "HighBit": 11}),
        (STORED * 2, {"RescaleSlope": 0.5}),
        (HU, {"RescaleIntercept": 0}),
        (HU, {"RescaleIntercept": None, "RescaleSlope": None}),
    ],
)
def test_ct_slice_is_in_hounsfield_units(tmp_path, stored, attributes):
    source = open_image(write_ct(tmp_path / "a.dcm", stored, **attributes))
    assert (source.kind, source.mpp) == (HOUNSFIELD, pytest.approx(700))
    np.testing.assert_array_equal(source.levels[0], HU)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (
            uid.JPEGLosslessSV1,
            lambda p: imagecodecs.jpeg8_encode(p, lossless=True, bitspersample=16),
        ),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.JPEG2000Lossless, None),
        (uid.RLELossless, None),
    ],
)
def test_compressed_slice_matches_original(tmp_path, syntax, encode, signed):
    stored, intercept = (HU, 0) if signed else (STORED, -1024)
    path = write_ct(tmp_path / "a.dcm", stored, RescaleIntercept=intercept)
    if syntax == uid.RLELossless:
        (dataset := pydicom.dcmread(path)).compress(syntax)
        dataset.save_as(path)
    else:
        frame = encode(stored.view(np.uint16)) if encode else imagecodecs.jpeg2k_encode(stored)
        write_ct(path, stored, syntax, RescaleIntercept=intercept, PixelData=encapsulate([frame]))
    np.testing.assert_array_equal(open_image(path).levels[0], HU)


def test_series_is_sorted_by_position(tmp_path):
    for name, z in ("IM1", 5), ("IM10", -5), ("1.2.3.4", 0):
        write_ct(tmp_path / name, STORED + (5 + z), ImagePositionPatient=[0, 0, z])
    (tmp_path / "README").write_text("not a slice")
    slices = open_planes(tmp_path)
    assert [s.path.name for s in slices] == ["IM10", "1.2.3.4", "IM1"]
    assert [s.levels[0][0, 0] - HU[0, 0] for s in slices] == [0, 5, 10]
    assert find_images([tmp_path]) == sorted(s.path for s in slices)
    with pytest.raises(CbirError, match="stack of 3 planes"):
        open_image(tmp_path)


def test_enhanced_frames_use_per_frame_rescale(tmp_path):
    rescales = [
        make_sequence(RescaleSlope=1, RescaleIntercept=intercept) for intercept in (-1024, -1000)
    ]
    path = write_ct(
        tmp_path / "a.dcm",
        np.stack([STORED, STORED - 24]),
        NumberOfFrames=2,
        PerFrameFunctionalGroupsSequence=[
            make_sequence(PixelValueTransformationSequence=rescale)[0] for rescale in rescales
        ],
        SharedFunctionalGroupsSequence=make_sequence(
            PixelMeasuresSequence=make_sequence(PixelSpacing=[0.5, 0.5])
        ),
    )
    for plane in 0, 1:
        assert open_image(path, plane).mpp == 500
        np.testing.assert_array_equal(open_image(path, plane).levels[0], HU)


def test_store_groups_by_patient_without_header_text(tmp_path):
    (directory := tmp_path / "ct").mkdir()
    for name, patient in ("a", "ID-4711"), ("b", "ID-4711"), ("c", "ID-4712"):
        write_ct(directory / f"{name}.dcm", STORED, PatientID=patient, InstitutionName="Nowhere")
    with Store(tmp_path / "store") as store:
        store.add(directory)
        cases = {hit.path.stem: hit.case for hit in store.query(directory / "a.dcm")}
    assert cases["a"] == cases["b"] != cases["c"]
    stored_bytes = b"".join(path.read_bytes() for path in tmp_path.glob("store*"))
    assert not any(text in stored_bytes for text in (b"ID-471", b"Phantom", b"Nowhere", b"1.2.4"))


@pytest.mark.parametrize("photometric", ["RGB", "MONOCHROME1"])
def test_non_ct_modalities_are_grey_or_rgb(tmp_path, photometric):
    pixels = np.dstack([STORED, STORED // 2, STORED // 3]) if photometric == "RGB" else STORED
    attributes = {"Rows": 64, "Columns": 80, "SamplesPerPixel": pixels.size // STORED.size}
    path = write_ct(
        tmp_path / "a.dcm",
        pixels if photometric == "RGB" else 4095 - pixels,
        SOPClassUID=uid.SecondaryCaptureImageStorage,
        Modality="OT",
        PhotometricInterpretation=photometric,
        PlanarConfiguration=0,
        BitsStored=12,
        **attributes,
    )
    source = open_image(path)
    assert (source.kind, source.value_range) == (
        "RGB" if photometric == "RGB" else "grey",
        (0, 4095),
    )
    np.testing.assert_array_equal(source.levels[0], pixels)


def test_report_is_rejected_and_anisotropic_pixels_are_uncalibrated(tmp_path):
    with pytest.raises(CbirError, match="without an image"):
        open_image(write_dicom(tmp_path / "report.dcm", uid.BasicTextSRStorage))
    path = write_ct(tmp_path / "a.dcm", STORED, PixelSpacing=[0.7, 1.4])
    with pytest.warns(ImageMetadataWarning, match="not square"):
        assert open_image(path).mpp is None


def test_array_converts_to_hounsfield_kind():
    for values in HU, HU.astype(np.float32), HU.clip(0):
        sample = ImageSource.from_array(values).replace(kind=HOUNSFIELD).read()
        assert (sample.kind, sample.value_range) == (HOUNSFIELD, (-1024, 400))
        np.testing.assert_array_equal(sample.pixels[..., 0], values)
    for values in STORED, HU.astype(np.uint8), STORED / 2000, np.dstack([HU] * 3):
        with pytest.raises(CbirError, match="cannot be read as Hounsfield"):
            ImageSource.from_array(values).replace(kind=HOUNSFIELD)


def test_real_slice_matches_pydicom(data):
    source = open_image(path := data / "ct" / "chest.dcm")
    dataset = pydicom.dcmread(path)
    assert (source.kind, source.mpp) == (HOUNSFIELD, 625)
    expected = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
    np.testing.assert_array_equal(source.levels[0], expected)
