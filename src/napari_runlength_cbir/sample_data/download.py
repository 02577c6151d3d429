"""The only sample that is downloaded, on the user's request."""

from pathlib import Path

from ..errors import CbirError
from ..user_directories import get_data_directory

URL = "https://openslide.cs.cmu.edu/download/openslide-testdata/Aperio/CMU-1-Small-Region.svs"
SHA256 = "ed92d5a9f2e86df67640d6f92ce3e231419ce127131697fbbce42ad5e002c8a7"


def download_skin_slide() -> Path:
    """Return the path of OpenSlide's CC0 skin slide (2 MB), downloading it on first use."""
    import pooch

    try:
        return Path(pooch.retrieve(URL, SHA256, Path(URL).name, get_data_directory() / "downloads"))
    except OSError as error:
        raise CbirError(f"Cannot download {URL}. Check the connection and try again.") from error
    except ValueError as error:
        raise CbirError(f"{URL} did not return the expected file. Try again later.") from error
