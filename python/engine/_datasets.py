"""A dataset's own rows, for a baseline or an analysis outside the engine."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import pandas
    import pyarrow
    import torch.utils.data
    from numpy.typing import NDArray


class Split:
    """The rows of one split as they were read, before any scaling or tokenizing."""

    def __init__(self, name: str, native: _native.Split) -> None:
        self.name, self._native = name, native
        self.columns, self.inputs, self.targets = native.names()

    def __len__(self) -> int:
        return len(self._native)

    def __repr__(self) -> str:
        return f"<engine.Split {self.name}: {len(self)} rows, {len(self.columns)} columns>"

    def categories(self, column: str) -> list[str]:
        """The names of a column's categories, in the order of the numbers that `to_torch` gives them."""
        return self._native.column(column)[2]

    def __getitem__(self, column: str) -> NDArray[Any]:
        """A missing value is NaN, NaT or None. Images are rows x height x width x channels."""
        import numpy

        kind, values, names = self._native.column(column)
        if kind == "dates":
            return (values * 1e6).round().astype("datetime64[us]")
        if kind == "categories":
            return numpy.array([*names, None], object)[values]
        return numpy.array(values, object) if kind == "texts" else values

    def to_numpy(self) -> dict[str, NDArray[Any]]:
        return {name: self[name] for name in self.columns}

    def to_arrow(self) -> pyarrow.Table:
        """Categories are dictionaries, and images and arrays are tensors of a fixed shape."""
        import pyarrow

        def column(name: str) -> Any:
            kind, values, names = self._native.column(name)
            if kind == "categories":
                return pyarrow.DictionaryArray.from_arrays(
                    pyarrow.array(values, mask=values < 0), pyarrow.array(names, "string")
                )
            values = self[name] if kind in ("dates", "texts") else values
            return (
                pyarrow.FixedShapeTensorArray.from_numpy_ndarray(values)
                if values.ndim > 1
                else pyarrow.array(values, from_pandas=True)
            )

        return pyarrow.table({name: column(name) for name in self.columns})

    def to_pandas(self) -> pandas.DataFrame:
        import pandas

        def column(name: str) -> Any:
            kind, values, names = self._native.column(name)
            if kind == "categories":
                return pandas.Categorical.from_codes(values, pandas.Index(names))
            values = self[name] if kind in ("dates", "texts") else values
            return list(values) if values.ndim > 1 else values

        return pandas.DataFrame({name: column(name) for name in self.columns})

    def to_torch(self) -> torch.utils.data.Dataset[dict[str, Any]]:
        """Each example is a dict of `float32` numbers, `int64` categories, and `uint8` images with channels first."""
        import torch

        def column(name: str) -> Any:
            kind, values, _ = self._native.column(name)
            if kind == "texts":
                return [it or "" for it in values]
            tensor = torch.from_numpy(values.astype("int64") if kind in ("tokens", "masks") else values)
            tensor = tensor.permute(0, 3, 1, 2) if tensor.dim() == 4 else tensor
            return tensor.float() if kind == "numbers" else tensor

        return torch.utils.data.StackDataset(**{name: column(name) for name in self.columns})


class Dataset(Mapping[str, Split]):
    """The result of a dataset step: its splits by name."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._splits = {name: Split(name, it) for name, it in _native.open_dataset(folder)}

    def __getitem__(self, split: str) -> Split:
        if split not in self._splits:
            raise KeyError(f"the dataset has no split `{split}`; it has `{'`, `'.join(self._splits)}`")
        return self._splits[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __repr__(self) -> str:
        return f"<engine.Dataset {', '.join(f'{name}: {len(it)}' for name, it in self.items())}>"
