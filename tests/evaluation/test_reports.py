"""The HTML reports, and the image analyses that they contain."""

import base64
import io
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from sklearn.decomposition import PCA

import napari_runlength_cbir as cbir
from napari_runlength_cbir.evaluation.reports.pixel_plots import compute_principal_components
from napari_runlength_cbir.evaluation.reports.store_report import compute_mean_and_interval

pytestmark = pytest.mark.filterwarnings("error")

NOISE = np.random.default_rng(0).integers(0, 256, (64, 80, 3), np.uint8)


class ParsedReport(HTMLParser):
    """A report's tags, its text, and its images by title."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.images = set(), [], {}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        if "src" in attributes:
            assert attributes["src"].startswith("data:image/")
            self.images[attributes["alt"]] = base64.b64decode(attributes["src"].split(",")[1])

    def handle_data(self, data):
        self.texts.append(data)

    def get_image(self, title_fragment):
        (result,) = (data for title, data in self.images.items() if title_fragment in title)
        return result


def test_store_report_has_every_section_and_escapes_labels(make_store, tmp_path):
    names = {"a": "<script>x</script>", "b": r"$\nope{$ 腺癌", "c": "bell\x07 & co"}
    with make_store(names=names) as store:
        evaluation = cbir.evaluate(store, rounds=1, feedback="rocchio")
    evaluation.to_html(path := tmp_path / "report.html")
    page = ParsedReport(path)
    assert not page.tags & {"script", "link"} and set(names.values()) <= set(page.texts)
    assert f"{evaluation.results[0].overall['precision']:.3f}" in page.texts
    assert {"Error against median cut (Table 6.1)", "Confusion: zheng"} <= set(page.texts)
    for figure in ("Precision and recall", "6.1 and 6.2", "Figure 6.6", "7.4.2", "Figure 8"):
        assert ElementTree.fromstring(page.get_image(figure)).tag.endswith("svg")
    axis_texts = set(ElementTree.fromstring(page.get_image("Figure 6.7")).itertext())
    assert {names["a"], names["b"], "bell  & co"} <= axis_texts
    with pytest.raises(cbir.CbirError, match="exists"):
        evaluation.to_html(path)


def test_store_report_tolerates_missing_images(make_store, tmp_path):
    store = make_store(counts={"a": 3, "b": 3, "c": 3})
    evaluation = cbir.evaluate(store, queries=2)
    for item in store.items():
        item.path.unlink()
    evaluation.to_html(tmp_path / "report.html")
    page = ParsedReport(tmp_path / "report.html")
    assert page.get_image("Figure 6.7") and any("needs the images" in text for text in page.texts)


def test_image_report_embeds_the_codes_of_quantize(tmp_path):
    cbir.image_report(NOISE, path := tmp_path / "report.html", k=5, name="<i>x</i>")
    page, quantization = ParsedReport(path), cbir.quantize(NOISE, 5)
    assert "k-codes of <i>x</i>" in page.texts and "i" not in page.tags
    embedded_codes = np.array(Image.open(io.BytesIO(page.get_image("Figure 6.3"))))
    assert np.array_equal(embedded_codes, np.rint(quantization.palette)[quantization.codes])
    assert f"{quantization.error.mean():.2f}" in page.texts
    with pytest.raises(cbir.CbirError, match="exists"):
        cbir.image_report(NOISE, path)


@pytest.mark.parametrize(
    "image",
    [
        np.full((1, 1), 7, np.uint8),
        np.full((20, 20, 3), 200, np.uint8),
        np.where(NOISE[..., 0] > 250, np.nan, NOISE[..., 1] / 255),
        np.dstack([NOISE, NOISE[::-1]]).astype(np.uint16) * 16,
        NOISE[..., :2].astype(np.uint16),
    ],
    ids=["one pixel", "flat", "NaN", "6 channels", "2 channels"],
)
def test_image_report_accepts_degenerate_images(image, tmp_path):
    cbir.image_report(image, tmp_path / "report.html")
    page = ParsedReport(tmp_path / "report.html")
    assert page.get_image("6.1 and 6.2") and "nan" not in page.texts


def test_median_cut_comparison_matches_pillow_and_scipy():
    mask = np.indices(NOISE.shape[:2]).sum(axis=0) < 70
    result = cbir.compare_with_median_cut(NOISE, 8, mask)
    pixels = NOISE[mask][None]
    median_cut = np.array(
        Image.fromarray(pixels).quantize(8, Image.Quantize.MEDIANCUT).convert("RGB")
    )
    squares = ((median_cut.astype(float) - pixels) ** 2).sum(axis=2)
    quantization = cbir.quantize(NOISE, 8, mask)
    assert result.median_cut_error == pytest.approx(np.sqrt(squares).mean())
    assert result.error == pytest.approx(quantization.error[mask].mean(), rel=1e-5)
    assert result.f == pytest.approx(quantization.mse / squares.mean())
    assert result.p == pytest.approx(stats.f.sf(1 / result.f, 1000, 1000))
    assert cbir.compare_with_median_cut(NOISE // 128 * 255, 8).f is None


@pytest.mark.parametrize("angle", [0, 30, 45, 90, 125])
def test_canonical_direction_follows_fibres(angle):
    fibres = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), (1, 8))
    rotated = ndimage.rotate(fibres, angle, reshape=False)[100:300, 100:300]  # anticlockwise
    profile = cbir.angle_profile(rotated)
    assert profile.is_directional and abs((profile.canonical - angle + 90) % 180 - 90) <= 5


@pytest.mark.parametrize("blur", [0, 2])
def test_pixel_grid_and_narrow_mask_cause_no_anisotropy(blur):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 2000)), blur)
    mask = np.zeros(noise.shape, bool)
    mask[20:32] = True
    lengths = cbir.angle_profile(np.where(mask, noise, np.nan), 4).lengths
    assert lengths.max() / lengths.min() < 1.12


def test_angle_profile_measures_stripe_width():
    stripes = np.tile(np.repeat(np.uint8([0, 255]), 8), (300, 20))
    lengths = dict(zip(*vars(cbir.angle_profile(stripes, 2)).values(), strict=True))
    assert [lengths[0], lengths[60]] == pytest.approx([8, 16], rel=0.12)


def test_principal_components_agree_with_scikit_learn():
    points = (NOISE.reshape(-1, 3) @ [[3, 1, 0], [1, 1, 0], [0, 1, 1]]).astype(np.float32)
    mean, axes, variances = compute_principal_components(points)
    oracle = PCA().fit(points.astype(float))
    assert mean == pytest.approx(oracle.mean_)
    assert variances / variances.sum() == pytest.approx(oracle.explained_variance_ratio_)
    assert np.abs(oracle.components_ @ axes) == pytest.approx(np.eye(3), abs=1e-6)


def test_confidence_intervals_count_each_case_once():
    mean, half_width = compute_mean_and_interval(np.array([[1.0], [3.0], [4.0], [9.0]]), "aabc")
    interval = stats.ttest_1samp([2, 4, 9], 0).confidence_interval()
    assert [*(mean - half_width), *(mean + half_width)] == pytest.approx(list(interval))
