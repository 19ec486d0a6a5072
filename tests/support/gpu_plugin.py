"""A pytest plugin: `pytest -m gpu` runs the GPU tests, and every other run hides all GPUs."""

import os

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a CUDA device, and runs only with -m gpu")
    if config.getoption("markexpr") != "gpu":
        # The other tests expect bit-identical results, which CUDA's atomic additions do not give.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU and `pytest -m gpu`")
