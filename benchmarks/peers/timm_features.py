"""Runs timm's MobileNetV2 on the images in a file, saves the features and prints the time."""

import sys
import time

import numpy as np
import timm
import torch

from benchmarks.peers.job import print_results

_IMAGE_BATCH_SIZE = 8


@torch.inference_mode()
def main() -> None:
    weights, source, target = sys.argv[1:]
    network = timm.create_model("mobilenetv2_100", checkpoint_path=weights).eval()
    network = network.to(memory_format=torch.channels_last)
    images, times = torch.tensor(np.load(source)).permute(0, 3, 1, 2), []
    for _ in range(3):
        began = time.perf_counter()
        features = [network.forward_features(part) for part in images.split(_IMAGE_BATCH_SIZE)]
        times.append(time.perf_counter() - began)
    np.save(target, torch.cat(features).permute(0, 2, 3, 1).numpy())
    print_results(seconds=min(times))


if __name__ == "__main__":
    main()
