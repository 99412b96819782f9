import os
import shutil
import signal
import sys

import pytest


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("needs Linux or macOS")


def pytest_terminal_summary(terminalreporter):
    from targets.stand_ins import summary

    terminalreporter.write_line(summary())


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache of compiled models."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA":
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell starts a job in the background with Ctrl-C ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def tool():
    """Finds a program that nnopt itself does not need. Without it the test is skipped, or in CI fails."""

    def find(name):
        return shutil.which(name) or (pytest.fail if os.environ.get("NNOPT_CI") else pytest.skip)(f"needs {name}")

    return find


@pytest.fixture
def own_ops():
    """The ops and importers that a test defines are gone afterwards."""
    from nnopt.dialects import nn
    from nnopt.frontends.onnx import outside, schemas

    known = [(registry, set(registry)) for registry in (nn.OPERATORS, outside.CONVERTERS)]
    yield
    for registry, names in known:
        for name in set(registry) - names:
            del registry[name]
    schemas.schema_of.cache_clear()
