"""jaxhar's networks in Keras, trained with `fit` on the back end that `KERAS_BACKEND` names.

Layers start from jaxhar's weights, which they find by the names of jaxhar's layers. The modes are
`default` and `xla`.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from benchmarks.peers.job import Job, run_jobs

_STEPS_PER_EXECUTION = 16
_EVALUATION_BATCH_SIZE = 256


def dense(job: Job, name: str, x: Any, activation: str | None = None) -> Any:
    weights = job.weights(name)
    layer = layers.Dense(len(weights["bias"]), activation)
    return _with_weights(layer, x, weights["kernel"], weights["bias"])


def conv(job: Job, name: str, x: Any, padding: str = "valid", activation: str = "relu") -> Any:
    weights = job.weights(name)
    width, _, filters = weights["kernel"].shape
    layer = layers.Conv1D(filters, width, padding=padding, activation=activation)
    return _with_weights(layer, x, weights["kernel"], weights["bias"])


def _with_weights(layer: layers.Layer, x: Any, *arrays: np.ndarray) -> Any:
    output = layer(x)
    layer.set_weights(arrays)
    return output


class EchoCell(layers.Layer):
    """PAR-Net's reservoir. Its gain stays at the initial value, whereas jaxhar updates it."""

    def __init__(self, job: Job, name: str) -> None:
        super().__init__()
        weights = job.weights(name)
        self.gain = 0.99 * job.settings["gains"][name]
        self.drive, self.gaussian = weights["input"], weights["gaussian"]
        self.alpha, self.decay, self.rho, self.sw = (
            self.add_weight(shape=(), initializer=keras.initializers.Constant(float(weights[key])))
            for key in ("alpha_logit", "decay_logit", "rho", "sw")
        )

    def compute_output_shape(self, shape: tuple) -> tuple:
        return (*shape[:-1], len(self.gaussian))

    def call(self, x: Any) -> Any:
        blend = (self.gaussian + (2 * ops.sigmoid(self.alpha) - 1) * self.gaussian.T) / 2
        recurrent, decay = self.rho * self.gain * blend, ops.sigmoid(self.decay)
        drives = ops.unstack(self.sw * ops.matmul(x, self.drive), axis=1)
        state = output = ops.zeros_like(drives[0])
        outputs = []
        for drive in drives:  # Unrolled like `RNN(unroll=True)`, which is faster in Keras.
            state = state + decay * (drive + ops.matmul(output, recurrent) - state)
            output = ops.tanh(state)
            outputs.append(output)
        return ops.stack(outputs, axis=1)


def recurrent(job: Job, number: int, x: Any, **options: bool) -> Any:
    """Applies Keras's LSTM or GRU, which is bidirectional if jaxhar's layer is."""
    name = f"recurrent_{number}"
    bidirectional = bool(job.weights(name, "backward"))
    arrays = []
    for direction in [["forward"], ["backward"]] if bidirectional else [[]]:
        weights = job.weights(name, *direction)
        bias = (
            np.stack([weights["bias"], weights["echo_bias"]])
            if "echo_bias" in weights
            else weights["bias"]
        )
        arrays += [weights["kernel"], weights["recurrent"], bias]
    layer = (layers.GRU if "echo_bias" in weights else layers.LSTM)(
        len(weights["recurrent"]), **options
    )
    return _with_weights(layers.Bidirectional(layer) if bidirectional else layer, x, *arrays)


def dense_head(job: Job, x: Any) -> Any:
    return dense(job, "output", dense(job, "hidden", layers.Flatten()(x), "relu"))


def conv_block(job: Job, x: Any) -> Any:
    return layers.MaxPooling1D()(conv(job, "second_conv", conv(job, "first_conv", x)))


def last_state(job: Job, x: Any) -> Any:
    count = job.settings["model"]["layers"]
    for number in range(count):
        x = recurrent(job, number, x, return_sequences=number < count - 1)
    return dense(job, "output", x)


def parnet(job: Job, x: Any) -> Any:
    spatial = conv(job, "second_conv", conv(job, "first_conv", x, "same"))
    spatial = dense(job, "cnn_dense", spatial, "relu")
    joined = layers.Concatenate()([spatial, EchoCell(job, "reservoir")(x)])
    if job.weights("attention"):
        attention = dense(job, "attention", layers.Permute((2, 1))(joined), "softmax")
        joined = joined * layers.Permute((2, 1))(attention)
    return dense_head(job, joined)


def cbam(job: Job, x: Any) -> Any:
    parts, rate = (job.settings["model"][key] for key in ("parts", "dropout"))
    x = ops.reshape(x, (-1, x.shape[1] // parts, x.shape[2]))
    x = conv(job, "second_conv", layers.MaxPooling1D()(conv(job, "first_conv", x)))
    x = layers.Dropout(rate)(x)
    summary = ops.concatenate([ops.mean(x, 1), ops.max(x, 1)], -1)
    x = x * ops.expand_dims(dense(job, "channel", summary, "sigmoid"), 1)
    x = ops.reshape(x, (-1, parts, x.shape[1] * x.shape[2]))
    x = recurrent(job, 0, x, return_sequences=True, unroll=True)
    x = layers.BatchNormalization(momentum=0.9)(ops.mean(layers.Dropout(rate)(x), 1))
    x = ops.expand_dims(x, -1)
    return dense_head(job, x * conv(job, "spatial", x, "same", "sigmoid"))


def ahdan(job: Job, x: Any, statistics: Any) -> Any:
    """AHDAN, for windows that have no padding."""
    for name in ("first_conv", "second_conv"):
        x = layers.MaxPooling1D(name=f"pooled_{name}")(conv(job, name, x, "same"))
    states = recurrent(job, 0, x, return_sequences=True)
    keys, query = dense(job, "keys", states, "tanh"), job.weights("attention")["query"]
    scores = _with_weights(layers.Dense(1, use_bias=False), keys, query)
    context = ops.sum(ops.softmax(scores, axis=1) * states, 1)
    dropout = functools.partial(layers.Dropout, job.settings["model"]["dropout"])
    from_context = dense(job, "from_context", dropout()(context))
    return from_context + dense(job, "from_statistics", dropout()(statistics))


def first_phase(network: keras.Model) -> keras.Model:
    """Returns the model of AHDAN's first phase: its convolutions with a separate classifier."""
    features = ops.mean(network.get_layer("pooled_second_conv").output, 1)
    return keras.Model(network.inputs, layers.Dense(network.outputs[0].shape[-1])(features))


NETWORKS: dict[str, Callable[..., Any]] = {
    "parnet": parnet,
    "dual_cnn_esn": parnet,
    "ahdan": ahdan,
    "cbam": cbam,
    "mlp": lambda job, x: dense_head(job, dense(job, "first", layers.Flatten()(x), "relu")),
    "cnn": lambda job, x: dense_head(job, conv_block(job, x)),
    "cnn_esn": lambda job, x: dense_head(job, EchoCell(job, "reservoir")(conv_block(job, x))),
    **dict.fromkeys(["lstm", "bilstm", "gru", "bigru"], last_state),
    **dict.fromkeys(["cnn_lstm", "cnn_gru"], lambda job, x: last_state(job, conv_block(job, x))),
}


def examples(job: Job, role: str) -> tuple:
    *inputs, labels = job.examples(role)
    return inputs, labels


def steps_per_execution() -> int:
    """JAX runs several steps as a scan, which makes convolutions many times slower on a CPU."""
    return 1 if keras.backend.backend() == "jax" and on_cpu() else _STEPS_PER_EXECUTION


def fit(job: Job, network: keras.Model, epochs: int, *callbacks: Any) -> None:
    network.compile(
        keras.optimizers.Adam(job.settings["rate"]),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
        jit_compile=True if job.mode == "xla" else "auto",
        steps_per_execution=steps_per_execution(),
    )
    validation = examples(job, "validation")
    network.fit(
        *examples(job, "train"),
        batch_size=job.settings["batch_size"],
        epochs=epochs,
        validation_data=validation if len(validation[1]) else None,
        validation_batch_size=_EVALUATION_BATCH_SIZE,
        callbacks=list(callbacks),
        verbose=0,
    )


def on_cpu() -> bool:
    return all("cpu" in name.lower() for name in keras.distribution.list_devices())


def work(job: Job) -> dict[str, Any]:
    keras.utils.set_random_seed(0)
    arrays, _ = examples(job, "train")
    inputs = [keras.Input(array.shape[1:]) for array in arrays]
    network = keras.Model(inputs, NETWORKS[job.settings["model"]["name"]](job, *inputs))
    with job.untimed():
        job.check_outputs(network.predict_on_batch([array[: len(job.probe)] for array in arrays]))
    if epochs := job.settings["model"].get("cnn_epochs"):
        fit(job, first_phase(network), epochs)
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: job.epoch_done())
    fit(job, network, job.settings["epochs"], clock)
    x, y = examples(job, "test")
    _, score = network.evaluate(x, y, batch_size=len(y), verbose=0)  # So only one shape compiles.
    return {"steady": job.median_epoch_seconds, "accuracy": score, "on_cpu": on_cpu()}


if __name__ == "__main__":
    run_jobs(work)
