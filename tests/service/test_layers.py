"""The compiled int8 layers, against onnxruntime running the same network."""

import os
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facepin import Aligner
from facepin.engine import dot_products
from facepin.engine.network_graph import graph_of
from facepin.engine.start_network import NetworkSession
from facepin.engine.transforms import from_boxes
from facepin.errors import ModelError
from facepin.model.arrays import MAX_WEIGHT, Layer, Network
from facepin.model.file import read_model, write_model
from random_models import random_model
from support import SAMPLE_BOX, SAMPLE_PHOTO

MODEL = random_model(5)
IMAGE = np.random.default_rng(0).integers(0, 256, (60, 60, 1), np.uint8)
PLACES = from_boxes(MODEL, np.float32([[5, 5, 45, 45], [20, 9, 70, 50], [0, 0, 9, 9]]))


def random_layers(sizes, size=16, seed=0):
    """`sizes` are each layer's kernel, stride, padding and outputs. A dense one follows them."""
    rng, layers, side, inputs = np.random.default_rng(seed), [], size, 1
    for each in [*sizes, None]:
        kernel, stride, padding, outputs = each or (side, 1, 0, 17)
        kernel = min(kernel, side + 2 * padding)
        weights = rng.integers(-MAX_WEIGHT, MAX_WEIGHT + 1, (outputs, kernel, kernel, inputs))
        scales = rng.uniform(0.02, 0.08, outputs) / kernel / inputs**0.5
        bias = rng.integers(-999, 999, outputs, np.int32)
        layers.append(
            Layer(np.int8(weights), bias, np.float32(scales), min(stride, kernel), padding)
        )
        side, inputs = layers[-1].side_after(side), outputs
    return Network(size, 1.4, tuple(layers))


def answers(network):
    return NetworkSession(network, MODEL).run(IMAGE, PLACES)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(
            st.sampled_from([2, 3, 6]),
            st.sampled_from([1, 2, 4]),
            st.integers(0, 1),
            st.sampled_from([3, 8, 16, 32, 48, 80]),
        ),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([16, 32]),
)
def test_any_stack_gives_the_answers_of_its_graph(sizes, size):
    network = random_layers(sizes, size)
    expected = answers(Network(size, 1.4, graph=graph_of(network)))
    assert expected.std() > 0.01
    np.testing.assert_allclose(answers(network), expected, rtol=1e-5, atol=1e-4)


def test_a_cpu_without_the_instructions_gets_the_same_fit(monkeypatch):
    def fit():
        return Aligner().fit(IMAGE, [5, 5, 45, 45], effort="best").landmarks

    compiled = fit()
    monkeypatch.setattr(dot_products, "IS_SUPPORTED", False)
    np.testing.assert_allclose(fit(), compiled, atol=1e-3)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are x86 instructions")
@pytest.mark.parametrize("level", ["x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_kernels_for_lesser_cpus_give_the_same_fit(level, tmp_path):
    if not set(dot_products._LEVELS.get(level, ())) <= dot_products._FEATURES:
        pytest.skip(f"this CPU cannot run {level}")
    fitting = f"Aligner().fit(read_image({str(SAMPLE_PHOTO)!r}).pixels, {SAMPLE_BOX}).landmarks"
    program = f"from facepin import Aligner, read_image; print(*{fitting}.ravel())"
    lesser = {"NUMBA_CPU_NAME": level, "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    here, there = (
        np.float32(subprocess.check_output([sys.executable, "-c", program], env=env).split())
        for env in (os.environ, os.environ | lesser)
    )
    assert len(here) == 136
    np.testing.assert_allclose(there, here, atol=1e-3)


def test_layers_survive_the_file(tmp_path):
    network = random_layers([(6, 4, 1, 8), (3, 2, 1, 16)])
    write_model(replace(MODEL, network=network), tmp_path / "m.facepin")
    assert np.array_equal(answers(read_model(tmp_path / "m.facepin").network), answers(network))


def test_layers_that_compiled_code_could_not_run_safely_are_refused():
    first, second, last = random_layers([(3, 2, 1, 8), (3, 2, 1, 16)]).layers
    for layers in [(second, last), (first, last), (first, second), (first, first, last)]:
        with pytest.raises(ModelError, match="layer"):
            Network(16, 1.4, layers)
    changes = [{"stride": 0}, {"padding": -1}, {"bias": first.bias[1:]}]
    for change in [*changes, {"weights": np.full_like(first.weights, MAX_WEIGHT + 1)}]:
        with pytest.raises(ModelError):
            replace(first, **change)
