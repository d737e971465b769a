import os
import sys
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings

sys.path.insert(0, str(Path(__file__).parent))  # for `oracle`

_cache = tempfile.TemporaryDirectory(prefix="plait-tests-")
os.environ["PLAIT_CACHE_DIR"] = _cache.name

_common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, max_examples=60, **_common)
settings.register_profile("long", max_examples=3000, **_common)
settings.load_profile(os.environ.get("PLAIT_TEST_PROFILE", "quick"))
