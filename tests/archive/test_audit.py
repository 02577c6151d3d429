import numpy as np
import pytest
from lxml import html
from PIL import Image, ImageFilter

from napari_runlength_cbir.archive.audit import ClassBalance
from napari_runlength_cbir.errors import ArgumentError, OutputExistsError
from napari_runlength_cbir.evaluation.reports.audit_report import audit_store


def test_blurred_and_inked_real_tiles_are_outliers(data, index_images):
    paths = sorted((data / "ebhi" / "images").glob("*/*"))[::8]
    *images, blurred, inked = [np.array(Image.open(path).convert("RGB")) for path in paths]
    inked[60:150] = inked[60:150] * (0.3, 0.7, 0.4)
    blurred = np.asarray(Image.fromarray(blurred).filter(ImageFilter.GaussianBlur(2)))
    named = {f"{index}.png": image for index, image in enumerate(images)}
    outliers = index_images(named | {"blurred.png": blurred, "inked.png": inked}).find_outliers()
    reasons = {outlier.item.name: outlier.reason for outlier in outliers}
    assert (reasons.pop("blurred.png"), reasons.pop("inked.png")) == ("blur", "colour")
    assert len(reasons) <= 0.05 * len(images), reasons


def test_report_shows_every_finding_and_keeps_labels_as_text(labelled_store, tmp_path):
    markup = "<script>$x^$</script>"
    first, second, *_, last = labelled_store.items()
    labelled_store.relabel(first, label=last.label)
    labelled_store.add_image(labelled_store.picture(second)[::-1], label=markup, case=markup)
    revision = labelled_store.revision
    audit = audit_store(labelled_store, tmp_path / "audit.html", cluster_count=3)
    assert ClassBalance(last.label, items=11, files=11, cases=10) == audit.balance[0]
    page = html.parse(tmp_path / "audit.html").getroot()
    headings = [heading.text for heading in page.iter("h2")]
    assert headings == [
        *("Class balance", "Map", "Clusters", "Duplicates", "Label errors", "Outliers")
    ]
    text = page.text_content()
    assert "2 copies, different labels, different cases" in text
    assert f"{last.label}, suggested {first.label}" in text
    assert markup in text
    assert not page.findall(".//script")
    assert all(image.get("src").startswith("data:") for image in page.iter("img"))
    assert labelled_store.revision == revision


def test_report_of_an_unlabelled_store_says_what_was_skipped(labelled_store, tmp_path):
    labelled_store.relabel(labelled_store.files(), label="", case="")
    audit_store(labelled_store, tmp_path / "audit.html")
    assert "Labels were not checked" in (tmp_path / "audit.html").read_text("utf-8")
    with pytest.raises(OutputExistsError):
        audit_store(labelled_store, tmp_path / "audit.html")
    with pytest.raises(ArgumentError, match="the store itself"):
        audit_store(labelled_store, labelled_store.path, overwrite=True)
