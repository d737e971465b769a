import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

sys.path.insert(0, str(Path(__file__).parent))  # for `oracle`

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=60, **_common)
settings.register_profile("long", max_examples=3000, **_common)
settings.load_profile(os.environ.get("PLAIT_TEST_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    """An empty kernel cache for each test, so that counts of compiles do not depend on the order of tests."""
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
