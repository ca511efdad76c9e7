import os
from importlib.util import find_spec

import pytest

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["KERAS_BACKEND"] = "tensorflow"

# Without TensorFlow, this very folder would be found under its name.
if find_spec("keras") is None or find_spec("tensorflow").origin is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def run(run):
    run("import gc, keras, numpy as np, tensorflow as tf")
    return run
