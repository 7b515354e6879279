"""Workspaces, runs and results."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._errors import Error
from ._steps import Step

if TYPE_CHECKING:
    import pandas

Status = Literal["ran", "cached", "failed", "skipped", "interrupted", "pending"]


class Workspace:
    """The folder of results and runs: by default `ENGINE_WORKSPACE`, or else `.engine`. `remote` is a shared cache."""

    def __init__(self, folder: str | os.PathLike[str] | None = None, remote: str | None = None) -> None:
        given = os.fspath(folder or os.environ.get("ENGINE_WORKSPACE") or ".engine")
        on_cloud = os.environ.get("ENGINE_INSTANCE_CREDENTIALS", "").lower() in ("1", "true", "yes", "on")
        self.native = _native.Workspace(given, os.environ.get("ENGINE_REMOTE") if remote is None else remote, on_cloud)
        self.folder, self.remote = Path(given).absolute(), remote

    def __repr__(self) -> str:
        return f"engine.Workspace({str(self.folder)!r})"

    def run(self, name: str | None = None) -> Run:
        """The run with this name or ID, or else the latest."""
        return Run(self, json.loads(self.native.run(name)))

    def runs(self) -> pandas.DataFrame:
        """A row for each run, the newest first, with how many of its steps ran, were cached or failed."""
        import pandas

        rows = [
            {name: it for name, it in row.items() if name != "counts"} | row["counts"]
            for row in json.loads(self.native.runs())
        ]
        frame = pandas.DataFrame(
            rows, columns=None if rows else ["id", "name", "state", "started", "seconds", "pipeline"]
        )
        counts = list(frame.columns[6:])
        return (
            frame.fillna(dict.fromkeys(counts, 0))
            .astype(dict.fromkeys(counts, int))
            .assign(started=pandas.to_datetime(frame.started, format="ISO8601"))
        )

    def compare(self, *results: str) -> pandas.DataFrame:
        """As `engine compare`: a row for each result, with the settings that differ and the metrics."""
        import pandas

        rows = json.loads(self.native.compare(list(results)))
        settings = sorted({name for row in rows for name in row["settings"]})
        shown = lambda it: it["$content"][:8] if isinstance(it, dict) and "$content" in it else it  # noqa: E731
        fixed = ("run", "step", "status")
        return pandas.DataFrame(
            {name: row[name] for name in fixed}
            | {name: shown(row["settings"].get(name)) for name in settings}
            | row["metrics"]
            for row in rows
        )

    def report(self, *runs: str) -> Report:
        """As `engine report`. Without names, it has the latest runs of the pipeline that ran last."""
        return Report(self.native.report(list(runs)))


class Report:
    """One page of HTML, which a notebook shows in place."""

    def __init__(self, html: str) -> None:
        self.html = html

    def save(self, path: str | os.PathLike[str] = "report.html") -> None:
        Path(path).write_text(self.html, "utf-8")

    def _repr_html_(self) -> str:
        from html import escape

        style = "width: 100%; height: 760px; border: 0"
        settings = f'title="engine report" sandbox="allow-scripts" style="{style}"'
        return f'<iframe {settings} srcdoc="{escape(self.html)}"></iframe>'


class Result:
    """What became of one step in a run."""

    def __init__(self, run: Run, record: dict[str, Any]) -> None:
        self.name: str = record["name"]
        self.id: str = record["id"]
        self.status: Status = record["status"]
        self.seconds: float = record["seconds"]
        self.metrics: dict[str, float] = record["metrics"]
        self.error: str | None = record.get("error")
        self._workspace, self._address = run.workspace.native, f"{run.id}/{self.name}"

    def __repr__(self) -> str:
        return f"<engine.Result {self.name}: {self.status}{f' {self.metrics}' * bool(self.metrics)}>"

    @property
    def path(self) -> Path:
        """The folder of its files. They are checked, and fetched if they are in a shared cache."""
        return self._workspace.path(self._address)

    @property
    def value(self) -> Any:
        """What a function returned. For other steps it is a `Model`, a `Dataset`, the metrics, or else the folder."""
        from ._worker import values

        if self.error:
            raise Error(f"`{self.name}` has no value: {self.error}")
        folder = self.path
        if (folder / "model.json").exists() and not (folder / values.TREE).exists():
            from ._models import load

            return load(self)
        return values.load(folder)

    @property
    def log(self) -> str:
        """What it said when it last ran."""
        return self._workspace.log(self._address)

    def history(self) -> pandas.DataFrame:
        """A row for each update or logged step. A validation's metrics are the columns `validation/NAME`."""
        import pandas

        file = self.path / "history.jsonl"
        if not file.exists():
            raise Error(f"`{self.name}` has no history (a Python step makes one with `engine.log`)")
        rows: dict[int, dict[str, Any]] = {}
        for line in map(json.loads, file.read_text("utf-8").splitlines()):
            validation = line.pop("validation", None) or {}
            numbers = {f"validation/{name}": it for name, it in validation.items() if isinstance(it, int | float)}
            rows.setdefault(line["step"], {}).update(line | numbers)
        return pandas.DataFrame(rows.values()).set_index("step")


class Run(Mapping[str, Result]):
    """The results of a run, by the names of their steps. A `Step` that it was given is a key too."""

    def __init__(self, workspace: Workspace, record: dict[str, Any]) -> None:
        self.workspace = workspace
        self.id: str = record["id"]
        self.name: str = record["name"]
        self.names: dict[int, tuple[str, Step]] = {}
        self._results = {it["name"]: Result(self, it) for it in record["steps"]}

    def name_of(self, step: str | Step) -> str:
        if isinstance(step, Step) and id(step) not in self.names:
            raise KeyError(f"{step!r} is not in this run")
        return self.names[id(step)][0] if isinstance(step, Step) else step

    def __getitem__(self, step: str | Step) -> Result:
        name = self.name_of(step)
        if name in self._results:
            return self._results[name]
        if points := [it for it in self._results if it.startswith(f"{name}[")]:
            raise KeyError(f"`{name}` is a sweep; name a point such as `{points[0]}`, or use `compare`")
        raise KeyError(f"the run has no step `{name}`; it has `{'`, `'.join(list(self._results)[:30])}`")

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        width = max(map(len, self._results), default=0)
        metrics = lambda it: " ".join(f"{name}={number:.4g}" for name, number in it.metrics.items())  # noqa: E731
        lines = [
            f"{it.name:{width}}  {it.status:7}  {it.error or metrics(it)}".rstrip() for it in list(self.values())[:50]
        ]
        return "\n".join([f"run {self.name}", *lines, *[f"and {len(self) - 50} more"] * (len(self) > 50)])

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each step, with its status, its time and its metrics."""
        import pandas

        rows = ({"step": it.name, "status": it.status, "seconds": it.seconds} for it in self.values())
        return pandas.DataFrame(it.metrics | row for it, row in zip(self.values(), rows)).pipe(
            lambda frame: frame[sorted(frame.columns, key=lambda name: name not in ("step", "status", "seconds"))]
        )

    def compare(self, step: str | Step | None = None) -> pandas.DataFrame:
        """A row for each point of a swept step, or of the run's final ones, with its settings and its metrics."""
        return self.workspace.compare(self.id if step is None else f"{self.id}/{self.name_of(step)}")

    def report(self) -> Report:
        return self.workspace.report(self.id)
