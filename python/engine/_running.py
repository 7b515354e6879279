"""Running a pipeline. That takes a process of its own, so that nothing in it can end the interpreter."""

from __future__ import annotations

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import IO, Any, Literal

from . import _steps
from ._errors import Error, PipelineError, StepError
from ._pipelines import Pipeline
from ._results import Run, Workspace
from ._steps import Step

# Its input ends when we do, however that happens. It then saves and stops.
CHILD = """import _thread, os, sys
sys.path.insert(0, sys.argv.pop(1))
from engine.__main__ import main
_thread.start_new_thread(lambda: os.read(0, 1) or os.kill(os.getpid(), 15), ())
main()"""
WRONG, INTERRUPTED = 2, 130


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any] | Step | Sequence[Step],
    workspace: str | os.PathLike[str] | Workspace | None = None,
    overrides: Mapping[str, Any] | None = None,
    name: str | None = None,
    *,
    steps: Iterable[str] = (),
    force: Iterable[str | Step] = (),
    include_package: Iterable[str] = (),
    variables: Mapping[str, str] | None = None,
    jobs: int | None = None,
    executor: Literal["local", "slurm"] = "local",
    quiet: bool = False,
    verbose: bool = False,
    check: bool = True,
) -> Run:
    """Runs the steps that are not cached. The options are those of `engine run`.

    pipeline: a file, its content as a dict, a dict of steps by name, or steps.
    overrides: values by their dotted fields, such as `{"steps.model.seed": 7}`.
    check: whether a step that fails raises `StepError`.
    """
    if "ENGINE_WORKER" in os.environ and "ENGINE_OUTPUT" not in os.environ:
        raise Error(
            '`engine.run` is called as a step\'s module is imported (put it under `if __name__ == "__main__":`)'
        )
    place = workspace if isinstance(workspace, Workspace) else Workspace(workspace)
    is_file = isinstance(pipeline, str | os.PathLike)
    written = Pipeline({} if is_file else pipeline, place.native)
    arguments = ["run", "--json", f"--workspace={place.folder}", f"--executor={executor}"]
    arguments += [f"--overrides={json.dumps({field: written.field(it)})}" for field, it in (overrides or {}).items()]
    arguments += [f"--step={it}" for it in listed(steps)]
    arguments += [f"--force={written.name_of(it) if isinstance(it, Step) else it}" for it in listed(force)]
    arguments += [f"--ext-var={key}={it}" for key, it in (variables or {}).items()]
    options = {"name": name, "jobs": jobs, "remote": place.remote}
    arguments += [f"--{option}={it}" for option, it in options.items() if it is not None]
    arguments += ["--quiet"] if quiet else ["--verbose"] * verbose
    if isinstance(pipeline, str | os.PathLike):
        file, types = os.fspath(pipeline), words_in(pipeline)
    else:
        file, types = program_name(), {str(it.get("type")) for it in written.steps.values() if isinstance(it, dict)}
        arguments.append(f"--text={write_text(written.text(), place)}")
    functions = [written.address_of(it) for own, it in _steps.known.items() if own in types and own != "python"]
    arguments += [f"--include-package={it}" for it in (*listed(include_package), *functions)]
    if written.codes:
        from ._patches import refuse_patches

        refuse_patches(written.codes)

    status, printed = call([*arguments, "--", file], quiet)
    return conclude(status, printed, place, written, check)


def listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, str | Step) else list(items)


def words_in(file: str | os.PathLike[str]) -> set[str]:
    """The types that a file may name. The engine says what is wrong with one that cannot be read."""
    if not _steps.known or not os.path.isfile(file):
        return set()
    with open(file, encoding="utf-8", errors="replace") as opened:
        return set(re.findall(r"""type["']?\s*:\s*["']([^"']+)""", opened.read()))


def program_name() -> str:
    """What a pipeline without a file is called. It lies in the current folder, where its paths start."""
    script = getattr(sys.modules["__main__"], "__file__", None) or os.environ.get("JPY_SESSION_NAME")
    return os.path.basename(script or "") or "python"


def write_text(text: str, workspace: Workspace) -> str:
    file = workspace.native.inbox(text) / "pipeline.json"
    if not file.exists():
        from ._shipping import write_new

        write_new(file, text.encode())
    return str(file)


def search_path() -> str:
    """Where this process finds modules that another of this Python would not."""
    installed = tuple({sys.prefix + os.sep, sys.base_prefix + os.sep})
    given = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    own = (it for it in map(os.path.abspath, sys.path) if not it.startswith(installed) and not it.endswith("-packages"))
    return os.pathsep.join(dict.fromkeys(it for it in (*own, *given) if os.path.isdir(it) and it != os.getcwd()))


def call(arguments: list[str], quiet: bool) -> tuple[int, str]:
    """The command's exit status and output. Ctrl-C is passed on, so the first saves and the second ends it."""
    from ._progress import display_for_stderr

    display, package = display_for_stderr(quiet), os.path.dirname(os.path.dirname(__file__))
    command = [
        sys.executable,
        "-I",
        "-S",
        "-c",
        CHILD,
        package,
        *(["--events"] if display and display.draws else []),
        *arguments,
    ]
    environment = os.environ | {
        "PYTHONPATH": search_path(),
        "ENGINE_PYTHON": os.environ.get("ENGINE_PYTHON") or sys.executable,
    }
    printed, is_interrupted = list[bytes](), False
    sys.stderr and sys.stderr.flush()
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if display else None,
        env=environment,
        start_new_session=True,
    ) as child:
        assert child.stdout

        def collect(output: IO[bytes]) -> None:
            printed.append(output.read())

        reader = threading.Thread(target=collect, args=[child.stdout], daemon=True)
        reader.start()
        while True:
            try:
                for line in child.stderr or ():
                    assert display
                    display.show(line.decode(errors="replace"))
                child.wait()
                break
            except KeyboardInterrupt:
                is_interrupted = True
                child.send_signal(signal.SIGINT if os.name == "posix" else signal.SIGTERM)
        reader.join()
    if is_interrupted or child.returncode == INTERRUPTED:
        raise KeyboardInterrupt
    return child.returncode, b"".join(printed).decode()


def conclude(status: int, printed: str, workspace: Workspace, written: Pipeline, check: bool) -> Run:
    if not printed:
        ending = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"stopped with status {status}"
        raise (PipelineError if status == WRONG else Error)(f"the engine {ending}; any cause is on standard error")
    told = json.loads(printed)
    if told["run"] is None:
        raise (PipelineError if status == WRONG else Error)(told["error"])
    done = workspace.run(told["run_id"])
    done.names = written.names
    if check and status:
        failed = [it for it in done.values() if it.status == "failed"]
        problems = [f"step `{it.name}` failed: {it.error}" for it in failed[:10]] or ["the run was interrupted"]
        log = failed[0].log if failed else ""
        start, end = log.find("Traceback (most recent call last):"), log.rfind("\nerror: ")
        error = StepError("\n".join(problems) + (f"\n\n{log[start:end]}" if start >= 0 else ""))
        error.run = done
        raise error
    return done
