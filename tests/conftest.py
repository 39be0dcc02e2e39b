import os
import tempfile

# Set before anything imports the Hugging Face libraries. Subprocesses inherit them.
_CACHE = tempfile.TemporaryDirectory(prefix="lerobot-recipes-tests-")
os.environ["HF_DATASETS_CACHE"] = f"{_CACHE.name}/datasets"
os.environ["HF_LEROBOT_HOME"] = f"{_CACHE.name}/lerobot"
os.environ["OMP_NUM_THREADS"] = "1"

from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
