"""Generates the tiny files that the manual's examples read, and a copy of each data set."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
from scipy.io import savemat

from tests.clips import standing, write_clip, write_keypoints
from tests.support import wave_rows, write_table

PEOPLE = range(1, 7)
TRIALS = list(product(PEOPLE, (1, 2)))  # Pairs of a person and a class.
rng = np.random.default_rng(0)


def wave(label, samples, channels):
    phase = label * np.arange(samples)[:, None] / 4 + np.arange(channels)
    return np.sin(phase) + rng.normal(0, 0.3, phase.shape)


def save(path, *columns, header="", separator=","):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    rows = np.column_stack(np.broadcast_arrays(*columns))
    np.savetxt(path, rows, "%s", separator, header=header, comments="")


def pixels():
    return rng.integers(0, 256, (8, 16, 16, 3), np.uint8)


def user_files():
    """Writes the tables, trials and clips that the manual assumes a reader has."""
    names = {"acc": "m/s^2", "gyro": "rad/s"}
    header = "time,{},subject,label".format(
        ",".join(f"{sensor}_{axis} ({unit})" for sensor, unit in names.items() for axis in "xyz")
    )
    for person, label in product(range(1, 6), (1, 2, 3)):  # As in the tutorial, to share programs.
        name, time = ("sit", "run", "walk")[label - 1], np.arange(2000) / 50
        path = f"recordings/p{person}_{name}.csv"
        save(path, time, *wave(label, 2000, 6).T, f"p{person}", name, header=header)
        save(f"trials/p{person}_{name}_1.txt", 1000 * time[:256], *wave(label, 256, 3).T)
        clip = write_clip(Path(f"clips/{name}/p{person}_1.mp4"), pixels())
        write_keypoints(clip.with_suffix(".csv"), standing() + wave(label, 12, 2)[:, None])
    shutil.copy(path, "monday.csv")
    shutil.copytree("clips/walk", "new_clips")
    shutil.make_archive("trials", "zip", "trials")
    write_table(Path("mine.csv"), wave_rows(samples=150))


def uci_har(folder):
    for part, trials in {"train": TRIALS[:8], "test": TRIALS[8:]}.items():
        people, labels = np.transpose(trials)
        save(folder / f"subject_{part}.txt", people)
        save(folder / f"y_{part}.txt", labels)
        for sensor, axis in product(("body_acc", "body_gyro", "total_acc"), "xyz"):
            windows = np.hstack([wave(label, 128, 1) for label in labels])
            save(folder / f"{sensor}_{axis}_{part}.txt", *windows, separator=" ")


def utd_mhad(folder):
    for person, label in TRIALS:
        name = f"{folder}/a{label}_s{person}_t1"
        write_clip(Path(f"{name}_color.avi"), pixels())
        savemat(f"{name}_inertial.mat", {"d_iner": wave(label, 20, 6)})
        savemat(f"{name}_skeleton.mat", {"d_skel": wave(label, 12, 60).T.reshape(20, 3, 12)})
        joints = 100 + np.arange(36) + wave(label, 12, 36)
        header = ",".join(["frame", *(f"{axis}_{n}" for axis in "xy" for n in range(18))])
        save(f"{name}_coco.csv", np.arange(12), *joints.T, header=header)


def harth(folder):
    times = np.datetime64("2019-01-12") + np.arange(600) * np.timedelta64(20, "ms")
    header = "timestamp,back_x,back_y,back_z,thigh_x,thigh_y,thigh_z,label"
    for person in PEOPLE:
        values, labels = np.vstack([wave(1, 300, 6), wave(2, 300, 6)]), np.repeat([1, 2], 300)
        save(folder / f"S00{person}.csv", times.astype(str), *values.T, labels, header=header)


def ku_har(folder):
    for person, label in TRIALS:
        time, (acc, gyro) = np.arange(300) / 100, wave(label, 300, 6).T.reshape(2, 3, -1)
        save(folder / f"{label}.Class/100{person}_A_1.csv", time, *acc, time, *gyro)


def hugadb(folder):
    places = product(("rf", "rs", "rt", "lf", "ls", "lt"), ("acc", "gyro"), "xyz")
    names = [f"{sensor}_{place}_{axis}" for place, sensor, axis in places]
    header = "\t".join([*names, "EMG_r", "EMG_l", "act"])
    for person, label in TRIALS:
        path, counts = f"HuGaDB_v2_various_0{person}_0{label}.txt", 1000 * wave(label, 300, 38)
        save(folder / path, *counts.T.astype(int), label, header=header, separator="\t")


def per(folder):
    names = ",".join(f"{axis}_joint{joint}" for joint in range(33) for axis in "xyz")
    videos, labels = np.arange(len(TRIALS)), [label for _, label in TRIALS]
    save(folder / "labels.csv", videos, labels, header="vid_id,class")
    values, frames = np.vstack([wave(n, 60, 99) for n in labels]), np.tile(range(60), len(TRIALS))
    header = f"vid_id,frame_order,{names}"
    save(folder / "landmarks.csv", videos.repeat(60), frames, *values.T, header=header)


def motionsense(folder):
    sensors = product(("gravity", "rotationRate", "userAcceleration"), "xyz")
    names = ["", "attitude.roll", "attitude.pitch", "attitude.yaw", *map(".".join, sensors)]
    for person, label in TRIALS:
        path = folder / "A_DeviceMotion_data" / ("wlk_7", "jog_9")[label - 1] / f"sub_{person}.csv"
        save(path, np.arange(600), *wave(label, 600, 12).T, header=",".join(names))


def dsads(folder):
    for (person, label), segment in product(TRIALS, (1, 2, 3)):
        save(folder / f"a0{label}" / f"p{person}" / f"s0{segment}.txt", *wave(label, 125, 45).T)


def write_inputs(data):
    """Writes the data sets into the folder `data`, and the user's files into the current one."""
    user_files()
    for write in (uci_har, utd_mhad, harth, ku_har, hugadb, per, motionsense, dsads):
        write(data / write.__name__)
    shutil.make_archive("PER_DOWNLOAD", "zip", data / "per")
    shutil.make_archive("1.Raw_time_domain_data", "zip", data / "ku_har")
