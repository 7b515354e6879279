"""Writes made-up predictions as datasets, and scikit-learn's metrics of them.

Each `x` is the predictions themselves, so a linear model with the identity for its weights reproduces them.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from scipy.special import softmax
from sklearn import metrics

FOLDER = Path(__file__).parent / "training"
EXAMPLES, OUTPUTS = 199, 4


def by_class(y: np.ndarray, guess: np.ndarray) -> dict[str, object]:
    averaged = {"average": "macro", "zero_division": 0}
    each = metrics.f1_score(y, guess, average=None, zero_division=0)
    return {
        "accuracy": metrics.accuracy_score(y, guess),
        "precision": metrics.precision_score(y, guess, **averaged),
        "recall": metrics.recall_score(y, guess, **averaged),
        "f1": metrics.f1_score(y, guess, **averaged),
        "f1_per_class": {str(label): value for label, value in enumerate(each)},
        "dice": each.mean(),
        "mean_iou": metrics.jaccard_score(y, guess, **averaged),
    }


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(EXAMPLES, OUTPUTS)).astype(np.float32)
    x[:, 3] -= 9  # A class that is never predicted.
    x[100:150] = x[:50]  # Ties.
    noisy = x + rng.normal(size=x.shape).astype(np.float32)
    noisy[:, 3] += 8
    classes, labels, values = noisy.argmax(1), (noisy > 0).astype(np.float32), noisy * 0.5 + x * 0.5
    probabilities = softmax(x.astype(np.float64), axis=1)
    loss = metrics.log_loss(classes, probabilities)
    expected = {
        "classes": by_class(classes, x.argmax(1))
        | {
            "loss": loss,
            "perplexity": np.exp(loss),
            "bits_per_token": loss / np.log(2),
            "top_2_accuracy": metrics.top_k_accuracy_score(classes, x, k=2),
            "roc_auc": metrics.roc_auc_score(classes, probabilities, multi_class="ovr"),
            "confusion_matrix": {"counts": metrics.confusion_matrix(classes, x.argmax(1)).tolist()},
        },
        "labels": by_class(labels, x > 0) | {"roc_auc": metrics.roc_auc_score(labels, x)},
        "values": {
            "loss": metrics.mean_squared_error(values, x),
            "rmse": metrics.root_mean_squared_error(values, x),
            "mae": metrics.mean_absolute_error(values, x),
            "r2": metrics.r2_score(values, x),
        },
    }
    for name, y in {"classes": classes, "labels": labels, "values": values}.items():
        save_file({"x": x, "y": y}, FOLDER / f"predicted-{name}.safetensors")
    identity = {"layers.0.weight": np.eye(OUTPUTS, dtype=np.float32), "layers.0.bias": np.zeros(OUTPUTS, np.float32)}
    save_file(identity, FOLDER / "identity.safetensors")
    (FOLDER / "metrics.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
