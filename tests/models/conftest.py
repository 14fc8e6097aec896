import tempfile
from pathlib import Path

import pytest

from locations import BUILD

pytest.register_assert_rewrite("streaming")


@pytest.fixture(params=["buffered", "direct"])
def reading(request):
    return request.param


@pytest.fixture(scope="module")
def scratch():
    """Beside the models, because the usual place may be a small tmpfs that refuses O_DIRECT."""
    with tempfile.TemporaryDirectory(dir=BUILD / "test-models") as folder:
        yield Path(folder)
