"""Predicting with a trained model in this process."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy
from numpy.typing import NDArray

from . import _native
from ._errors import Error
from ._results import Result, Workspace

if TYPE_CHECKING:
    import pandas


def load(
    model: str | os.PathLike[str] | Result,
    workspace: str | os.PathLike[str] | Workspace | None = None,
    *,
    head: str | None = None,
    precision: Literal["f32", "int16", "bf16", "fp16"] = "f32",
    trust_code: bool = False,
) -> Model:
    """Opens a result, `RUN/STEP`, a `STEP` of the latest run, a model's folder, or `hf://ORG/NAME`.

    precision: what its matrix products are rounded to.
    trust_code: lets a model from outside the workspace run the Python code with which it prepares its rows.
    """
    if isinstance(model, Result):
        return Model(_native.Model(model._workspace, model._address, head, trust_code, precision))
    place = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    address = model if isinstance(model, str) else os.path.abspath(model)
    return Model(_native.Model(place.native, address, head, trust_code, precision))


class Model:
    """A model with its preprocessing. It computes without the GIL, and any thread may call it."""

    def __init__(self, native: _native.Model) -> None:
        self._native, self._facts = native, json.loads(native.describe())
        # The classes, or the names of the values that it predicts.
        self.labels: list[str] = self._facts["labels"]
        # The order of an array's columns, if it was trained on a table of numbers.
        self.columns: list[str] | None = self._facts["columns"]
        self._labels, self._preparation = numpy.array(self.labels, object), None
        if self._facts["preparation"]:
            from ._worker.preparation import Preparation

            self._preparation = Preparation(Path(self._facts["preparation"]))

    def __repr__(self) -> str:
        return f"<engine.Model of {', '.join(self._facts['targets']) or 'a checkpoint'}>"

    def predict(self, rows: Any, top: int | None = None) -> Any:
        """For a DataFrame or a `Path`, a DataFrame with the columns of `engine predict`.

        For an array, or a list of texts or of images, an array with each example's label, values or mask. `top` gives
        a DataFrame of the likeliest classes for those too.
        """
        if top is not None and top < 1:
            raise Error("`top` must be at least 1")
        found = self._answers(rows, top)
        cells, numbers, exact, texts, others, masks, (_, files) = found
        if self._facts["mask"]:
            return masks.reshape(-1, *self._facts["mask"])
        if top or is_table(rows) or isinstance(rows, os.PathLike):
            frame = self._frame(found, top, getattr(rows, "index", None))
            if files and isinstance(rows, os.PathLike):
                frame.insert(0, "file", files)
            return frame
        if self._facts["is_multi_label"]:
            return numbers.reshape(-1, len(self.labels)) > 0.5
        if "t" in cells or not cells:
            return self._texts(texts, others)
        values = exact if "e" in cells else numbers
        return values.reshape(-1, len(cells)) if len(cells) > 1 else values

    def predict_proba(self, rows: Any) -> NDArray[numpy.float32]:
        """The probability of each of `labels`, for each example."""
        if not self._native.columns(None)[-1].startswith("probability_"):
            raise Error("the model does not predict classes")
        cells, numbers, *_ = self._answers(rows, None)
        return numbers.reshape(-1, cells.count("n") or len(self.labels))[:, -len(self.labels) :]

    def _texts(self, texts: NDArray[Any], others: list[str]) -> NDArray[Any]:
        return (numpy.array(self.labels + others, object) if others else self._labels)[texts]

    def _frame(self, found: _native.Found, top: int | None, index: Any) -> pandas.DataFrame:
        import pandas

        (cells, numbers, exact, texts, others, *_), names = found, self._native.columns(top)
        lists = {"n": numbers, "e": exact, "t": self._texts(texts, others)}
        columns = {
            name: lists[kind][cells[:at].count(kind) :: cells.count(kind)]
            for at, (name, kind) in enumerate(zip(names, cells))
        }
        return pandas.DataFrame(columns, index=index if isinstance(index, pandas.Index) else None, columns=names)

    def _answers(self, rows: Any, top: int | None) -> _native.Found:
        if type(rows) is numpy.ndarray and rows.dtype.kind == "f" and self._facts["width"] and not self._preparation:
            return self._of_matrix(rows, top)
        if self._preparation:
            rows = self._prepared(rows)
        if isinstance(rows, os.PathLike):
            found = self._native.of_path(rows, top)
        elif isinstance(rows, str):
            raise Error("expected several examples, found a `str` (pass a list of texts, or a `Path`)")
        elif not hasattr(rows, "__len__"):
            raise Error(
                f"expected a DataFrame, an array, or a list of texts or images, found a `{type(rows).__name__}`"
            )
        elif len(rows) == 0:
            return "", numpy.zeros(0, "f"), numpy.zeros(0), numpy.zeros(0, int), [], numpy.zeros(0, "u1"), ([], [])
        elif is_table(rows):
            found = self._of_table(rows, top)
        elif all(isinstance(it, str) for it in rows):
            found = self._native.of_texts(list(rows), top)
        elif self._facts["takes_photos"]:
            found = self._of_images(rows, top)
        else:
            found = self._of_array(numpy.asarray(getattr(rows, "detach", lambda: rows)()), top)
        for note in found[-1][0]:
            warnings.warn(note, stacklevel=3)
        return found

    def _prepared(self, rows: Any) -> Any:
        from ._worker.replies import Refusal

        assert self._preparation
        if not (is_table(rows) or isinstance(rows, os.PathLike)):
            raise Error("the model prepares its rows with Python code, so it takes a DataFrame or a `Path`")
        frame = self._preparation.read(Path(rows)) if isinstance(rows, os.PathLike) else rows
        try:
            return self._preparation.apply(getattr(frame, "to_pandas", lambda: frame)(), self._facts["targets"])
        except Refusal as refusal:
            raise Error(str(refusal)) from None

    def _of_matrix(self, rows: NDArray[Any], top: int | None) -> _native.Found:
        if rows.ndim != 2:
            if rows.ndim < 2 and self._facts["width"] > 1:
                raise Error(f"expected an array of rows, found the shape {rows.shape} (one row is `x[None]`)")
            rows = rows.reshape(len(rows), rows.size // max(len(rows), 1))
        return self._native.of_matrix(numpy.require(rows, "f" if rows.dtype == "f" else "d", ["C", "A"]), top)

    def _of_array(self, rows: NDArray[Any], top: int | None) -> _native.Found:
        if rows.dtype.kind not in "biuf":
            raise Error(f"expected numbers, found `{rows.dtype}` (for columns of other kinds, pass a DataFrame)")
        if self._facts["width"]:
            return self._of_matrix(rows, top)
        if self._facts["has_columns"]:
            raise Error("the model has columns that are not numbers, so it takes a DataFrame")
        with tempfile.TemporaryDirectory() as folder:
            numpy.save(Path(folder, "rows.npy"), rows)
            return self._native.of_path(Path(folder, "rows.npy"), top)

    def _of_table(self, table: Any, top: int | None) -> _native.Found:
        is_pandas = hasattr(table, "to_parquet")
        if is_pandas and self.columns and table.columns.is_unique and set(self.columns) <= set(table.columns):
            numbers = table[self.columns]
            # Gaps and infinities get the notes and the errors that a file's do.
            if all(isinstance(it, numpy.dtype) and it.kind in "fiu" for it in numbers.dtypes):
                matrix = numbers.to_numpy()
                if numpy.isfinite(matrix).all():
                    return self._of_matrix(matrix, top)
        # Through the reader of files, so that dates, units and spellings mean what they do there.
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "rows.parquet")
            try:
                if is_pandas:
                    table.rename(columns=str).to_parquet(file, index=False, compression=None)
                elif hasattr(table, "write_parquet"):
                    table.write_parquet(file)
                else:
                    __import__("pyarrow.parquet").parquet.write_table(table, file)
                return self._native.of_path(file, top)
            except (Error, TypeError, ValueError) as error:
                raise Error(str(error).replace(str(file), "the DataFrame")) from None

    def _of_images(self, images: Any, top: int | None) -> _native.Found:
        from PIL import Image

        with tempfile.TemporaryDirectory() as folder:
            for at, image in enumerate(images):
                if not isinstance(image, Image.Image):
                    pixels = numpy.asarray(image)
                    if pixels.dtype != "uint8" or not (pixels.ndim == 2 or pixels.ndim == 3 and pixels.shape[2] <= 4):
                        wanted = "PIL images, or `uint8` arrays of height x width x channels"
                        raise Error(f"expected {wanted}, found `{pixels.dtype}` of shape {pixels.shape}")
                    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
                exif = image.getexif()
                (image.convert("RGB") if image.mode == "CMYK" else image).save(
                    Path(folder, f"{at:010}.png"), compress_level=0, exif=exif
                )
            return self._native.of_path(folder, top)


def is_table(rows: Any) -> bool:
    kinds = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"))
    return type(rows) is not numpy.ndarray and any(
        isinstance(rows, getattr(sys.modules.get(it), name, ())) for it, name in kinds
    )
