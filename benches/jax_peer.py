"""Times JAX on the workloads: `jax_peer.py jit|pmap [WORKLOAD...]`. Prints JSON lines."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any

if sys.argv[1:2] == ["pmap"]:
    replicas = f" --xla_force_host_platform_device_count={os.cpu_count()}"
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + replicas

import jax
import jax.numpy as jnp
import numpy as np

from workloads import WORKLOADS, Spec, ms_per_update, pool

Tree = Any
Model = tuple[Tree, Callable[[Tree, jax.Array], jax.Array]]
RNG = np.random.default_rng(0)


def weight(*shape: int) -> jax.Array:
    return jnp.asarray(0.02 * RNG.standard_normal(shape), jnp.float32)


def norm(x: jax.Array, gain: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, epsilon=1e-5) * gain


def decoder(spec: Spec) -> Model:
    width, heads = spec["width"], spec["heads"]
    blocks = [
        (
            jnp.ones(width),
            weight(width, 3 * width),
            weight(width, width),
            jnp.ones(width),
            weight(width, 4 * width),
            weight(4 * width, width),
        )
        for _ in range(spec["layers"])
    ]
    causal = np.tril(np.ones((spec["context"],) * 2, bool))

    def forward(params: Tree, ids: jax.Array) -> jax.Array:
        tokens, positions, blocks, gain = params
        x = (tokens[ids] + positions).reshape(-1, width)
        for gain1, qkv, out, gain2, up, down in blocks:
            q, k, v = (norm(x, gain1) @ qkv).reshape(*ids.shape, 3, heads, -1).transpose(2, 0, 3, 1, 4)
            scores = jnp.where(causal, q @ k.mT * q.shape[-1] ** -0.5, -1e30)
            x = x + (jax.nn.softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape) @ out
            x = x + jax.nn.gelu(norm(x, gain2) @ up, approximate=False) @ down
        return norm(x, gain) @ tokens.T

    return (weight(spec["vocab"], width), weight(spec["context"], width), blocks, jnp.ones(width)), forward


def classifier(spec: Spec) -> Model:
    convs, sizes = [], spec.get("sizes", [])
    if spec["kind"] == "cnn":
        channels, height, width = spec["image"]
        for out in spec["channels"]:
            convs.append((weight(3, 3, channels, out), jnp.zeros(out)))
            channels, height, width = out, height // 2, width // 2
        sizes = [channels * height * width, spec["hidden"], spec["classes"]]

    def forward(params: Tree, x: jax.Array) -> jax.Array:
        convs, dense = params
        x = x.transpose(0, 2, 3, 1) if convs else x
        for kernel, bias in convs:
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
            n, h, w, c = x.shape
            x = jax.nn.relu(x + bias).reshape(n, h // 2, 2, w // 2, 2, c).max((2, 4))
        x = x.reshape(len(x), -1)
        for matrix, bias in dense[:-1]:
            x = jax.nn.relu(x @ matrix + bias)
        return x @ dense[-1][0] + dense[-1][1]

    return (convs, [(weight(a, b), jnp.zeros(b)) for a, b in zip(sizes, sizes[1:])]), forward


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return (jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels[:, None], -1)[:, 0]).mean()


def clipped(grads: Tree) -> Tree:
    norm = jnp.sqrt(sum(jnp.square(grad).sum() for grad in jax.tree.leaves(grads)))
    return jax.tree.map(lambda grad: grad / jnp.maximum(norm, 1.0), grads)


def adamw(state: Tree, grads: Tree) -> Tree:
    """What optax computes, written out so that a machine needs nothing but JAX."""
    params, means, squares, count = state
    means = jax.tree.map(lambda mean, grad: 0.9 * mean + 0.1 * grad, means, grads)
    squares = jax.tree.map(lambda square, grad: 0.999 * square + 0.001 * grad * grad, squares, grads)
    first, second = 1 - 0.9 ** (count + 1), 1 - 0.999 ** (count + 1)

    def move(param: jax.Array, mean: jax.Array, square: jax.Array) -> jax.Array:
        return param - 1e-3 * (mean / first / (jnp.sqrt(square / second) + 1e-8) + 0.01 * param)

    return jax.tree.map(move, params, means, squares), means, squares, count + 1


def measure(spec: Spec, mode: str) -> float:
    params, forward = (decoder if spec["kind"] == "gpt" else classifier)(spec)

    def step(state: Tree, x: jax.Array, y: jax.Array) -> Tree:
        grads = jax.grad(lambda params: cross_entropy(forward(params, x), y.ravel()))(state[0])
        if mode == "pmap":
            grads = jax.lax.pmean(grads, "replica")
        return adamw(state, clipped(grads) if spec["kind"] == "gpt" else grads)

    means, squares = (jax.tree.map(jnp.zeros_like, params) for _ in range(2))
    state, batches = (params, means, squares, jnp.zeros((), jnp.float32)), pool(spec)
    if mode == "pmap":
        n, place = jax.local_device_count(), jax.pmap(lambda tree: tree)
        state = place(jax.tree.map(lambda a: jnp.stack([a] * n), state))
        batches = [place(jax.tree.map(lambda a: a.reshape(n, -1, *a.shape[1:]), b)) for b in batches]
        step = jax.pmap(step, "replica", donate_argnums=0)
    else:
        batches, step = jax.device_put(batches), jax.jit(step, donate_argnums=0)

    def update(index: int) -> None:
        nonlocal state
        state = step(state, *batches[index % len(batches)])
        if mode == "pmap":  # Queued all-reduces deadlock when there are no more cores than replicas.
            jax.block_until_ready(state)

    return ms_per_update(update, lambda: jax.block_until_ready(state), spec["steps"])


if __name__ == "__main__":
    for name in sys.argv[2:] or WORKLOADS:
        ms = measure(WORKLOADS[name], sys.argv[1])
        row = {"peer": f"jax-{sys.argv[1]}", "workload": name, "ms": round(ms, 4), "device": jax.default_backend()}
        print(json.dumps(row), flush=True)
