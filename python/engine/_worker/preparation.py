"""A function from raw rows to a training table, kept as source so that it can be applied to new rows."""

import copy
import importlib
import json
import os
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from . import signatures, slices, sources, values
from .replies import Refusal, end_request, reply

FOLDER = ".preparation"
CHECKED_ROWS, CHECKED_ALONE = 200, 40
lock = threading.Lock()


class Keeper:
    """It is made before the function runs, which may change its arguments."""

    def __init__(self, args: dict[str, Any], parameter: str) -> None:
        if not values.is_a(args.get(parameter), "pandas", "DataFrame"):
            hint = "pass one, or annotate it with `pandas.DataFrame` and pass a file"
            raise Refusal(f"`keep` names `{parameter}`, which is not a pandas DataFrame", hint)
        self.parameter, self.raw = parameter, args[parameter].copy()
        self.others = copy.deepcopy({name: it for name, it in args.items() if name != parameter})

    def write(self, output: Path, texts: dict[str, str], function: tuple[str, str], table: Any) -> None:
        if not values.is_a(table, "pandas", "DataFrame"):
            raise Refusal("a function with `keep` must return a pandas DataFrame")
        folder = output / FOLDER
        (folder / "args").mkdir(parents=True)
        values.save(self.others, folder / "args")
        for name, text in texts.items():
            is_package = sources.compiled[name][0].endswith("__init__.py")
            path = folder.joinpath("code", *name.split("."), *["__init__"] * is_package).with_suffix(".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        columns = {str(name): str(kind) for name, kind in self.raw.dtypes.items()}
        made = [str(name) for name in table.columns if str(name) not in columns]
        description = {"function": function, "parameter": self.parameter, "columns": columns, "made": made}
        (folder / "preparation.json").write_text(json.dumps(description, indent=2), "utf-8")
        kept, size = Preparation(folder), min(CHECKED_ROWS, len(self.raw) // 2 + 1)
        places = [slice(size)]
        if len(table) == len(self.raw):
            # The first rows alone would pass a running sum, or codes in the order of appearance.
            places += [slice(-1, -size - 1, -1), *(slice(at, at + 1) for at in telling_rows(self.raw, table))]
        else:
            print(
                f"it makes {len(table):,} rows of {len(self.raw):,}, so its models will refuse the rows that it drops"
            )
        for place in places:
            self.check(kept, self.raw.iloc[place].reset_index(drop=True), table.iloc[place])

    @staticmethod
    def check(kept: "Preparation", rows: Any, table: Any) -> None:
        """Away from the project, the kept code must give some of the rows as they were among all."""
        project = os.getcwd()
        with tempfile.TemporaryDirectory() as empty:
            os.chdir(empty)
            try:
                found = kept.call(rows)
            except OSError as error:
                raise Refusal(f"the function cannot be kept, since it reads a file: {error}", AS_ARGUMENT) from None
            finally:
                os.chdir(project)
        wanted = table.head(len(found))
        differing = [name for name in table.columns if name not in found or not is_same(found[name], wanted[name])]
        if differing:
            problem = f"the function cannot be kept, since `{differing[0]}` of a row depends on the other rows"
            raise Refusal(problem, AS_ARGUMENT)


AS_ARGUMENT = "compute what it needs in another step, and pass that as an argument"


def telling_rows(raw: Any, table: Any) -> list[int]:
    """Positions at which a function is likeliest to look at other rows: the last, gaps, and rare results."""
    import numpy

    marks = [column.isna() for _, column in raw.items()]
    for name, column in table.items():
        if column.dtype.kind in "biu" and (counts := column.value_counts()).size:
            marks.append((column == counts.index[-1]).fillna(False))
        if name in raw and column.dtype == raw[name].dtype and column.dtype.kind in "fiu":
            marks.append(column.reset_index(drop=True).ne(raw[name].reset_index(drop=True)).fillna(False))
    found = (int(at) for mark in marks for at in numpy.flatnonzero(mark.to_numpy(bool))[-1:])
    return list(dict.fromkeys([len(raw) - 1, *found]))[: CHECKED_ALONE if len(raw) else 0]


def is_same(one: Any, other: Any) -> bool:
    import numpy

    if len(one) == len(other) and one.dtype.kind in "fiu" and other.dtype.kind in "fiu":
        return bool(numpy.allclose(one.astype(float), other.astype(float), rtol=1e-6, atol=0, equal_nan=True))
    return bool(one.astype(str).fillna("").tolist() == other.astype(str).fillna("").tolist())


class Preparation:
    def __init__(self, folder: Path) -> None:
        self.folder, self.modules = folder, dict[str, ModuleType]()
        self.description = json.loads((folder / "preparation.json").read_text("utf-8"))
        self.others = values.load(folder / "args")

    @contextmanager
    def own_modules(self) -> Iterator[None]:
        """The user may have imported later versions of them."""
        code = self.folder / "code"
        names = {it.name.removesuffix(".py") for it in code.iterdir()}

        def take() -> dict[str, ModuleType]:
            return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in names}

        with lock:
            outer, writes_none, sys.dont_write_bytecode = take(), sys.dont_write_bytecode, True
            sys.modules.update(self.modules)
            sys.path.insert(0, str(code))
            try:
                yield
            finally:
                sys.path.remove(str(code))
                self.modules, sys.dont_write_bytecode = take(), writes_none
                sys.modules.update(outer)

    def call(self, rows: Any) -> Any:
        (module, name), args = self.description["function"], {self.description["parameter"]: rows.copy()}
        with self.own_modules():
            function = getattr(importlib.import_module(module), name)
            function = function if slices.options_of(function) is None else function.function
            return function(**args, **copy.deepcopy(self.others))

    def read(self, path: Path) -> Any:
        kinds = self.description["columns"]
        return signatures.read_table(
            path, [name for name, kind in kinds.items() if kind in ("str", "object", "string")]
        )

    def apply(self, rows: Any, targets: list[str]) -> Any:
        """Only the target may be missing."""
        columns = self.description["columns"]
        for name in (name for name in self.description["made"] if name in rows and name not in targets):
            raise Refusal(f"the rows have `{name}`, so they are prepared already", "give the model raw rows")
        absent = [name for name in columns if name not in rows]
        # A target that the function makes may come from any column.
        if (lacking := [name for name in absent if name not in targets]) and (
            len(lacking) > 1 or set(targets) <= set(columns)
        ):
            raise Refusal(
                f"the rows lack `{'`, `'.join(lacking)}`", "the model takes the raw columns of its training table"
            )
        rows = rows.assign(**dict.fromkeys(absent, float("nan")))[list(columns)].reset_index(drop=True)
        rows = rows.astype({name: kind for name, kind in columns.items() if kind.startswith("datetime")})
        try:
            table = self.call(rows)
        except Exception as error:
            if not absent:
                raise
            problem = f"the model's preparation fails on rows without `{absent[0]}`, which it gets as NaN: {error}"
            raise Refusal(problem, "add that column with any values, or have the function leave it alone") from error
        if len(table) != len(rows) or not table.index.is_monotonic_increasing:
            problem = f"the model's preparation drops or moves rows: it makes {len(table)} of {len(rows)}"
            raise Refusal(problem, "filter rows in an earlier step than the one that has `keep`")
        for name in (name for name in table.columns if lacking and name not in targets and table[name].isna().all()):
            raise Refusal(f"the rows lack `{lacking[0]}`, so `{name}` has no values")
        return table.drop(columns=targets, errors="ignore")


def prepare_file(request: dict[str, Any]) -> None:
    preparation = Preparation(Path(request["folder"]))
    table = preparation.apply(preparation.read(Path(request["input"])), request["targets"])
    table.to_parquet(request["output"], index=False)


def serve(requests: Iterable[dict[str, Any]]) -> None:
    for request in requests:
        reply(request, partial(prepare_file, request))
        if "is_alone" not in request:
            end_request()
