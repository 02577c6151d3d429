"""Run the demo or the tests from a fresh clone. Any Python with pip can start this script.

    python run.py demo    open napari on a sample, or with no display print the results
    python run.py test    run the tests; on Debian or Ubuntu, install Xvfb and Qt's libraries first
    python run.py lint    run the pre-commit hooks: ruff, mypy and the import rules

uv creates the environment beside this file, with the Python that .python-version names.
Further arguments are passed on.
"""

# This script must parse on old interpreters, so it has no annotations and no f-strings.
import argparse
import os
import subprocess
import sys

ROOT = os.path.dirname(os.path.abspath(__file__))
QT_PACKAGES = """
    libgl1 libegl1 libgl1-mesa-dri libglib2.0-0 libdbus-1-3 libfontconfig1 fonts-dejavu-core
    libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxcb-randr0
""".split()


def find_missing_packages(names):
    """Return the Debian packages in `names` that are not installed; none on other systems."""
    if not os.path.exists("/usr/bin/apt-get"):
        return []
    query = ["dpkg-query", "-W", "-f", "${db:Status-Status} ${Package} ${Provides}\n"]
    lines = subprocess.check_output(query).decode().replace(",", " ").splitlines()
    installed = {word for line in lines if line.startswith("installed") for word in line.split()}
    return [name for name in names if name not in installed]


def install_packages(names):
    """Install Debian packages, through sudo unless the user is root."""
    sys.stderr.write("Installing system packages for napari's window: " + " ".join(names) + "\n")
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    apt = apt if os.geteuid() == 0 else ["sudo"] + apt
    subprocess.call(apt + ["update"])  # One stale source must not stop the installation.
    subprocess.check_call(apt + ["install", "-y", "--no-install-recommends"] + names)


def find_uv():
    """Return the path of uv. If it is not on PATH, pip installs it into .uv."""
    target = os.path.join(ROOT, ".uv")
    local_directories = [os.path.join(target, name) for name in ("bin", "Scripts")]
    # A very old pip cannot read uv's wheel tags, so the default python3 is the last resort.
    for python in (None, sys.executable, "python" if os.name == "nt" else "python3"):
        if python:  # uv is a native executable, so its Requires-Python does not apply.
            pip = [python, "-m", "pip", "install", "--quiet", "--ignore-requires-python"]
            subprocess.call(pip + ["--only-binary", "uv", "--upgrade", "--target", target, "uv"])
        for directory in local_directories + os.environ.get("PATH", "").split(os.pathsep):
            path = os.path.join(directory, "uv.exe" if os.name == "nt" else "uv")
            if os.path.isfile(path):
                return path
    sys.exit("pip could not install uv. Install it first: https://docs.astral.sh/uv/")


def activate_environment(name, groups):
    """Install the project and its dependency `groups` into `name`, and return its Python."""
    uv, directory = find_uv(), os.path.join(ROOT, name)
    scripts = os.path.join(directory, "Scripts" if os.name == "nt" else "bin")
    subprocess.check_call([uv, "venv", "--quiet", "--allow-existing", directory], cwd=ROOT)
    install = [uv, "pip", "install", "--python", directory, "--editable", "."]
    subprocess.check_call(install + ["--group=" + group for group in groups], cwd=ROOT)
    os.environ["PATH"] = scripts + os.pathsep + os.environ.get("PATH", "")
    return os.path.join(scripts, "python")


def main():
    """Run the task that the command line names, and return its exit status."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.allow_abbrev = False
    parser.add_argument("task", choices=["demo", "test", "lint"])
    parser.add_argument("--qt", choices=["pyqt6", "pyside6"], default="pyqt6")
    options, arguments = parser.parse_known_args()
    groups = [options.qt] + ([] if options.task == "demo" else [options.task])
    python = [activate_environment(".venv-" + options.qt, groups), "-m"]
    if options.task == "demo":
        missing = find_missing_packages(QT_PACKAGES) if os.environ.get("DISPLAY") else []
        if missing:
            sys.stderr.write("If no window opens: sudo apt-get install " + " ".join(missing) + "\n")
        return subprocess.call(python + ["napari_runlength_cbir", "demo"] + arguments)
    if options.task == "lint":
        command = ["pre_commit", "run", "--all-files"]
        return subprocess.call(python + command + arguments, cwd=ROOT)
    missing = find_missing_packages(["xvfb", "xauth"] + QT_PACKAGES)
    if missing:
        install_packages(missing)
    if os.environ.get("RUNLENGTH_CBIR_DATA"):
        os.environ["RUNLENGTH_CBIR_DATA"] = os.path.abspath(os.environ["RUNLENGTH_CBIR_DATA"])
    command = ["pytest", "--numprocesses", "auto", "--dist", "worksteal"]
    return subprocess.call(python + command + arguments, cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except subprocess.CalledProcessError as error:
        sys.exit("Set-up failed in: " + subprocess.list2cmdline(error.cmd))
