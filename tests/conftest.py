import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, suppress_health_check=[*HealthCheck]
)
settings.load_profile("seeded")

DATA_DIRECTORY = os.environ.get("RUNLENGTH_CBIR_DATA")


@pytest.fixture(scope="session")
def data():
    """The directory of real images."""
    if not DATA_DIRECTORY:
        pytest.skip("RUNLENGTH_CBIR_DATA is not set")
    return Path(DATA_DIRECTORY).resolve()


@pytest.fixture(autouse=True)
def user_directory(tmp_path_factory, monkeypatch):
    """Redirect the default store, the annotations and the settings to a temporary directory."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("RUNLENGTH_CBIR_HOME", str(directory))
    return directory


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Fail a skipped test when the real data is available."""
    report = yield
    if DATA_DIRECTORY and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"Skipped although RUNLENGTH_CBIR_DATA is set: {report.longrepr}"
    return report
