"""Streamed data gives the same results as resident data."""

import dataclasses
from types import SimpleNamespace

import jax
import numpy as np
import psutil
import pytest
from sklearn.preprocessing import StandardScaler

from jaxhar.data.windows import (
    Uncut,
    Windowing,
    concatenate_examples,
    cut_windows,
    index_windows,
    input_specs,
)
from jaxhar.engine.data import as_batch
from jaxhar.engine.members import Member
from jaxhar.engine.sharding import Placement
from jaxhar.models.preprocessing import scaling
from jaxhar.models.stages import Gradient, Map, Solve, Transform
from tests.engine.test_population import StopError, assert_same_result, stop_after
from tests.engine.toy import DATA, RECIPE, SGD, Toy, member, train
from tests.support import assert_trees_close, batch_of, dataset_of, recording

TIGHT = 1e-4  # GB. The data has 53 kB, and a block up to 10 kB.
STREAMED = {"device_memory": TIGHT, "share_batch": "always"}
NETWORK = (
    scaling("clip"),
    Gradient("net", Toy(True), dataclasses.replace(SGD, batch_size=22, learning_rate=0.1)),
)
MEMBERS = [
    member(0, validation=90),
    member(1, train=120, validation=0, hyper={"net.epochs": 2, "net.decay": 0.5}),
]


def draw_gain(key, sample, _):
    return {"gain": jax.random.uniform(key) + sample.streams["side"].mean()}


def project(state, batch):
    return {"x": batch.streams["side"].mean(axis=1) * state["gain"]}


def whole(batch):
    """Needs every example at once, and tells their order."""
    x = batch.streams["x"] * batch.weights[:, None]
    return {"largest": x.max(axis=0), "ordered": (batch.ids / 100) @ x}


CLOSED_FORM = (
    Map("doubled", lambda _, batch: {"side": 2 * batch.streams["side"]}),
    Map("projected", project, draw_gain, sample=100),
    scaling("x"),
    Transform("whole", whole, lambda *_: {}, on="validation"),
    Solve("readout", "x", 4, (0.1, 10.0)),
)


@pytest.fixture(scope="module")
def resident():
    return train(MEMBERS, recipe=NETWORK)


@pytest.fixture
def largest_put(monkeypatch):
    """The most bytes that one call has moved to a device."""
    sizes, put = [], Placement.to_devices

    def watched(placement, tree, sharding):
        placed = put(placement, tree, sharding)
        if len(placement.devices) > 1:  # The host's own solver has a single one.
            sizes.append(sum(x.addressable_data(0).nbytes for x in jax.tree.leaves(placed)))
        return placed

    monkeypatch.setattr(Placement, "to_devices", watched)
    return lambda: max(sizes)


@pytest.mark.parametrize(
    ("devices", "chunk"), [(2, 1), (4, 2)], ids=["by members", "by batch, under vmap"]
)
def test_a_streamed_network_equals_a_resident_one(resident, largest_put, devices, chunk):
    streamed = train(MEMBERS, devices, recipe=NETWORK, chunk=chunk, **STREAMED)
    for ours, expected in zip(streamed, resident, strict=True):
        assert_same_result(ours, expected)
    assert largest_put() < 0.11 * TIGHT * 1e9


def test_a_resident_member_resumes_streamed(resident, tmp_path):
    members = [dataclasses.replace(m, folder=tmp_path / str(m.seed)) for m in MEMBERS]
    with pytest.raises(StopError):
        train(members, recipe=NETWORK, on_epoch=stop_after(2), checkpoint_every=1)
    resumed = train(members, 2, recipe=NETWORK, chunk=1, device_memory=TIGHT)
    for ours, expected in zip(resumed, resident, strict=True):
        assert_same_result(ours, expected)


@pytest.mark.parametrize(
    ("devices", "chunk"), [(2, 1), (4, 1)], ids=["caches of their own", "shared caches"]
)
def test_streamed_maps_transforms_and_solves_equal_resident_ones(largest_put, devices, chunk):
    members = [
        member(seed, rows, validation, folds=np.arange(rows) % 3)
        for seed, rows, validation in [(0, 301, 90), (1, 120, 7)]
    ]
    streamed = train(members, devices, recipe=CLOSED_FORM, chunk=chunk, **STREAMED)
    assert largest_put() < 0.11 * TIGHT * 1e9
    for ours, expected in zip(streamed, train(members, recipe=CLOSED_FORM), strict=True):
        assert_trees_close(ours.state, expected.state, atol=1e-4)


@pytest.mark.parametrize("device_memory", [0, TIGHT])
def test_scaling_by_blocks_matches_sklearn_on_drifting_distant_and_constant_channels(device_memory):
    x = np.random.default_rng(0).normal([0, 1e4, 9.81, 0], [1, 0.5, 0, 1e-9], (1030, 10, 4))
    x[..., 0] += np.arange(len(x))[:, None] / 50
    data, everything = batch_of(x=x), Member(0, np.arange(len(x)), np.arange(0))
    (result,) = train([everything], 1, data, (scaling("x"),), device_memory=device_memory)
    oracle = StandardScaler().fit(data.streams["x"].reshape(-1, 4).astype(float))
    np.testing.assert_allclose(result.state["scale_x"]["mean"], oracle.mean_, rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(result.state["scale_x"]["scale"], oracle.scale_, rtol=1e-4)


def windows_of(cut):
    dataset = dataset_of(recording("a", [("x", 90), ("y", 7)]), recording("b", [("y", 60)]))
    specs = input_specs(dataset, (), cut)
    return cut_windows(dataset, index_windows(dataset, "signal", cut), specs)


def shrink_host(monkeypatch, total):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=total))


@pytest.mark.parametrize("cut", [Windowing(20, 1), Windowing(70, 1, clips=True)])
def test_windows_that_would_crowd_the_host_are_cut_when_asked_for(monkeypatch, cut):
    held = windows_of(cut)
    monkeypatch.setattr("jaxhar.data.windows._MIN_WINDOWS_IN_MEMORY", 2)
    shrink_host(monkeypatch, 4 * held.streams["signal"].nbytes - 1)
    uncut, rows = windows_of(cut), np.array([2, 0, 1, 2])
    assert isinstance(uncut.streams["signal"], Uncut)
    assert_trees_close(vars(uncut.take(rows)), vars(held.take(rows)), atol=0)
    both = concatenate_examples([uncut.streams["signal"], -held.streams["signal"]])
    np.testing.assert_array_equal(both[rows + len(held)], -both[rows])
    everything = Member(0, np.arange(len(held)), np.arange(0))
    ours, expected = (
        train([everything], 1, as_batch(windows), (scaling("signal"),))[0].state
        for windows in (uncut, held)
    )
    assert_trees_close(ours, expected)


def test_cpu_devices_use_cut_and_joined_windows_in_place():
    cut = windows_of(Windowing(20, 1)).streams["signal"]
    both = concatenate_examples([cut, -cut])
    np.testing.assert_array_equal(both, np.concatenate([cut, -cut]))
    for windows in (cut, both):
        placed = Placement(tuple(jax.devices("cpu"))).put_shared(windows)
        addresses = {shard.data.unsafe_buffer_pointer() for shard in placed.addressable_shards}
        assert addresses == {windows.ctypes.data}


def test_a_stream_on_disk_is_read_only_for_the_stages_that_depend_on_it():
    def read(rows):
        reads.append(len(rows))
        return DATA.streams["side"][rows]

    reads, side = [], DATA.streams["side"]
    data = DATA.add({"side": Uncut(side.shape, read)})
    (without,) = train([member()], 1, data, RECIPE[:2])
    assert not reads
    (with_side,) = train([member()], 1, data)
    assert sum(reads) >= 3 * (301 + 40)
    (expected,) = train([member()])
    assert_trees_close(without.state["alone"], expected.state["alone"])
    assert_same_result(with_side, expected)
