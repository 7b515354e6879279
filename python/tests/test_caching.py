"""Each way that code can change, and each way that it cannot matter, in a module and in a script."""

import json
import os
import shutil
from pathlib import Path

import pytest

STEPS = '''
    import os, re
    from dataclasses import dataclass
    from pathlib import Path

    import engine
    import helpers
    import library
    from helpers import double, unrelated

    SCALE = 3
    UNUSED = 1
    TABLE = {"a": 10}
    TABLE["b"] = 20
    WORDS = {"x", "y", "z"}
    SETTING = int(Path(__file__).with_name("setting.txt").read_text())

    @dataclass
    class Config:
        offset: int = 100

        def shifted(self, x):
            return x + self.offset

    class Other:
        size = 1

    def make(step):
        return lambda x: x + step

    bump = make(5)

    def inner(x, power=1):
        return x**power + 1000

    def outer(x):
        return inner(x) * SCALE  # a comment

    @engine.step(version="1")
    def total(x: int, way: str = "direct"):
        """A docstring."""
        import lazy

        parts = [outer(x), Config().shifted(x), bump(x), TABLE["b"], len(WORDS), SETTING, double(x), helpers.LIMIT]
        parts += [lazy.VALUE, library.VALUE, int(open("data.txt").read()), int(os.environ.get("EXTRA", "0"))]
        return parts + [getattr(helpers, way)() if way != "direct" else 0] + [7]

    @engine.step
    def plot():
        return "a plot"

    if __name__ == "__main__":
        rate = 0.1
        result = engine.run({"total": total(2, way=os.environ.get("WAY", "direct"))})["total"]
        print(result.status, result.value)
'''
HELPERS = """
    LIMIT = 9

    def double(x):
        return 2 * x

    def unrelated():
        return "unrelated"

    def hidden():
        return 41
"""
CHANGES = {
    "its body": ("steps.py", "+ [7]", "+ [8]"),
    "a helper": ("steps.py", "inner(x) * SCALE", "inner(x) + SCALE"),
    "a helper's helper": ("steps.py", "+ 1000", "+ 1001"),
    "a helper's default": ("steps.py", "power=1", "power=2"),
    "a constant": ("steps.py", "SCALE = 3", "SCALE = 4"),
    "a constant that is filled in later": ("steps.py", '["b"] = 20', '["b"] = 21'),
    "a set": ("steps.py", '"y", "z"', '"y"'),
    "a class's attribute": ("steps.py", "int = 100", "int = 101"),
    "a method": ("steps.py", "x + self.offset", "x - self.offset"),
    "a closure": ("steps.py", "make(5)", "make(6)"),
    "a lambda": ("steps.py", "x + step", "x * step"),
    "an imported helper": ("helpers.py", "2 * x", "3 * x"),
    "a constant of another module": ("helpers.py", "LIMIT = 9", "LIMIT = 8"),
    "a module that is imported late": ("lazy.py", "1", "2"),
    "a file that is read on import": ("setting.txt", "1", "2"),
    "a file that it reads": ("data.txt", "1", "2"),
}
NO_CHANGES = {
    "a comment": ("steps.py", "# a comment", "# another"),
    "its docstring": ("steps.py", "A docstring.", "Another."),
    "formatting": ("steps.py", "x**power + 1000", "(x ** power) + 1_000"),
    "lines above": ("steps.py", "import os, re", "\n\n\nimport os, re"),
    "another step": ("steps.py", "a plot", "a better plot"),
    "a new function": ("steps.py", "def make(", "def novel():\n    pass\n\ndef make("),
    "an unused constant": ("steps.py", "UNUSED = 1", "UNUSED = 2"),
    "an unused class": ("steps.py", "size = 1", "size = 2"),
    "the main block": ("steps.py", "rate = 0.1", "rate = 0.2"),
    "an unused helper": ("helpers.py", '"unrelated"', '"other"'),
    "one more imported name": ("steps.py", "double, unrelated", "double, hidden, unrelated"),
    "an option that changes no byte": ("steps.py", 'version="1"', 'version="1", metadata={"by": "me"}'),
}


class Lab:
    """Runs `total` through the command, where it is imported, or through its script, where it is in memory."""

    def __init__(self, project, way):
        self.project, self.way, self.variables = (
            project,
            way,
            {"PYTHONPATH": str(project.folder.parent / "site-packages")},
        )
        files = {"steps.py": STEPS, "helpers.py": HELPERS, "lazy.py": "VALUE = 1", "setting.txt": "1", "data.txt": "1"}
        for name, text in files.items():
            project.write(name, text)
        self.install("1.0", 1)

    def install(self, version, value):
        shutil.rmtree(self.variables["PYTHONPATH"], ignore_errors=True)
        self.project.write("../site-packages/library.py", f"VALUE = {value}")
        self.project.write(f"../site-packages/library-{version}.dist-info/RECORD", "library.py,,\n")

    def run(self, **variables):
        variables |= self.variables
        if self.way == "script":
            status, value = self.project.script("steps.py", **variables).split(" ", 1)
            return status, json.loads(value)
        self.project.pipeline(total={"type": "total", "x": 2, "way": variables.get("WAY", "direct")})
        step = self.project.run("-i", "steps", **variables)["total"]
        return step["status"], json.loads(Path(step["path"], "value.json").read_text())


@pytest.fixture(params=["module", "script"])
def lab(project, request):
    return Lab(project, request.param)


@pytest.mark.parametrize("change", CHANGES)
def test_it_runs_again_after_a_change_to(lab, change):
    _, before = lab.run()
    file, old, new = CHANGES[change]
    saved = os.stat(file)
    lab.project.edit(file, old, new)
    # Neither the engine nor Python's bytecode may go by the time.
    os.utime(file, ns=(saved.st_atime_ns, saved.st_mtime_ns))
    status, after = lab.run()
    assert status == "ran" and after != before
    lab.project.edit(file, new, old)
    assert lab.run() == ("cached", before)


@pytest.mark.parametrize("change", NO_CHANGES)
def test_it_stays_cached_after_a_change_to(lab, change):
    _, before = lab.run()
    lab.project.edit(*NO_CHANGES[change])
    assert lab.run() == ("cached", before)


def test_a_version_a_package_and_a_variable_count(lab):
    _, before = lab.run()
    lab.project.edit("steps.py", 'version="1"', 'version="2"')
    assert lab.run() == ("ran", before)
    lab.install("1.1", 2)
    assert lab.run()[1][9] == 2
    assert lab.run(EXTRA="5")[1][11] == 5
    assert lab.run(EXTRA="5", OTHER="1")[0] == lab.run()[0] == "cached"


def test_a_function_that_is_found_by_a_computed_name_counts(lab):
    assert lab.run(WAY="hidden")[1][-2] == 41
    lab.project.edit("helpers.py", "41", "42")
    assert lab.run(WAY="hidden")[1][-2] == 42
    assert lab.run(WAY="hidden")[0] == "cached"


def test_a_moved_project_stays_cached(lab):
    _, before = lab.run()
    lab.project.folder = lab.project.folder.rename(lab.project.folder.with_name("moved"))
    assert lab.run() == ("cached", before)


@pytest.mark.parametrize(
    "code",
    [
        "def thing(): return 1\ndef f(name): return globals()[name]()",
        "def thing(): return 1\ndef f(name): return eval(name)()",
        "import sys\ndef thing(): return 1\ndef f(name): return vars(sys.modules[__name__])[name]()",
        "ALL = {}\ndef add(f): ALL[f.__name__] = f\n@add\ndef thing(): return 1\ndef f(name): return ALL[name]()",
        "class Base: pass\nclass Thing(Base):\n  def go(): return 1\ndef f(name): return Base.__subclasses__()[0].go()",
        "ALL = []\nclass Base:\n  def __init_subclass__(c): ALL.append(c)\nclass T(Base):\n  def go(): return 1\n"
        "def f(name): return ALL[0].go()",
        "import math\ndef patch(): return 1\nmath.thing = patch\ndef f(name): return math.thing()",
        "import inspect\ndef thing():\n  'return 1'\ndef f(name): return int(inspect.getdoc(thing)[-1])",
        "import pydoc\ndef thing(): return 1\ndef f(name): return pydoc.locate(__name__ + '.' + name)()",
        "import pandas\nTHING = 'return 1'\ndef f(name):\n"
        "  return int(pandas.DataFrame({'x': [0]}).eval('@' + name.upper())[-1])",
        "class Note:\n  def __set_name__(self, owner, name): ALL.append(owner)\nALL, note = [], Note()\n"
        "class T:\n  n = note\n  def go(): return 1\ndef f(name): return ALL[0].go()",
        "class B: pass\nclass T(B):\n  def go(): return 1\nkinds = B.__subclasses__\ndef f(name): return kinds()[0].go()",
        "import collections\nIDS = collections.defaultdict(int)\nA = IDS['return 1']\n"
        "def f(name): return int(min(IDS)[-1])",
        "import engine, inspect\n@engine.step\ndef f(name):\n  'return 1'\n  return int(inspect.getdoc(f)[-1])",
        "import engine\n@engine.step(metadata={'a': 'return 1'})\ndef g(): pass\n"
        "def f(name): return int(g.options['metadata']['a'][-1])",
    ],
)
def test_code_that_is_reached_without_its_name_counts(project, code):
    project.pipeline(it={"type": "python", "function": "a.py:f", "args": {"name": "thing"}})
    for number in "12":
        project.write("a.py", code.replace("return 1", f"return {number}"))
        assert Path(project.run()["it"]["path"], "value.json").read_text().strip() == number


def test_files_that_only_compiled_code_reads_count(project):
    project.write(
        "a.py", "import polars\ndef f(path): return [int(polars.read_csv(it)[0, 0]) for it in (path, 'b.csv')]"
    )
    project.pipeline(it={"type": "python", "function": "a.py:f", "args": {"path": "a.csv"}})
    for numbers in ([1, 1], [2, 1], [2, 2]):
        for name, number in zip("ab", numbers):
            project.write(f"{name}.csv", f"x\n{number}\n")
        assert json.loads(Path(project.run()["it"]["path"], "value.json").read_text()) == numbers


@pytest.mark.parametrize(
    "read",
    [
        "polars.read_csv(FOLDER + '/a.csv')",
        "polars.scan_csv(FOLDER + '/*.csv').collect()",
        "polars.from_arrow(pyarrow.csv.read_csv(FOLDER + '/a.csv'))",
    ],
)
def test_a_computed_path_that_a_known_reader_gets_counts(project, read):
    project.write("a.py", f"import polars, pyarrow.csv\nFOLDER = 'data'\ndef f(): return int({read}[0, 0])")
    project.pipeline(it={"type": "python", "function": "a.py:f"})
    for number in (1, 2):
        project.write("data/a.csv", f"x\n{number}\n")
        assert value_of(project) == number


def value_of(project, **variables):
    return json.loads(Path(project.run(**variables)["it"]["path"], "value.json").read_text())


@pytest.mark.parametrize("lookup", ["getattr(b, name, 0)", "vars(b).get(name, 0)"])
def test_a_name_that_was_sought_in_vain_counts(project, lookup):
    project.write("a.py", f"import b\ndef f(name): return {lookup}")
    project.pipeline(it={"type": "python", "function": "a.py:f", "args": {"name": "X"}})
    for text, wanted in (("", 0), ("X = 1", 1)):
        project.write("b.py", text)
        assert value_of(project) == wanted


def test_variables_count_however_they_are_read_and_secrets_stay_out(project):
    project.write("a.py", """
        import os, engine
        KEY = os.environ["KEY"]
        @engine.step(inherit_env="KEY")
        def f(token=os.environ["TOKEN"]):
            return [os.environ["HF_MODEL"], os.environ.pop("USER_GROUP"), os.getenv("USER_GROUP"), token[-1]]
    """)  # fmt: skip
    project.pipeline(it={"type": "python", "function": "a.py:f"})
    variables = {"KEY": "0", "HF_MODEL": "1", "USER_GROUP": "1", "TOKEN": "hunter-1"}
    for change, wanted in [
        ({}, ["1", "1", None, "1"]),
        ({"HF_MODEL": "2"}, ["2", "1", None, "1"]),
        ({"USER_GROUP": "2"}, ["1", "2", None, "1"]),
        ({"TOKEN": "hunter-2"}, ["1", "1", None, "2"]),
    ]:
        assert value_of(project, **variables | change) == wanted
    assert project.run(**variables | {"KEY": "1"})["it"]["status"] == "cached"
    assert not [it for it in project.folder.rglob("*") if it.is_file() and b"hunter" in it.read_bytes()]


@pytest.mark.parametrize(
    "code",
    [
        "def f(): return dict(a=1, b=2)['a']|dict(a=1, b=2)|dict(b=1, a=2)",
        "LOOP = [lambda: 1]\nLOOP.append(LOOP)\ndef f(): return LOOP[0]()|: 1|: 2",
        "@functools.cache\ndef g(n): return g(n - 1) if n else 1\ndef f(): return g(3)|else 1|else 2",
    ],
)
def test_code_in_memory_counts_whole(project, code):
    code, old, new = code.split("|")
    project.write("a.py", f"import engine, functools\n{code}\nprint(engine.step(f)().result())")
    assert project.script("a.py") == "1\n"
    project.edit("a.py", old, new)
    assert project.script("a.py") == "2\n"


def test_what_a_script_sets_in_a_module_is_not_lost_in_silence(project):
    project.write("settings.py", "K = 1")
    project.write("plots.py", "STYLE = 1")
    code = "import engine, plots, settings\nplots.STYLE = 2\n@engine.step\ndef f(): return settings.K\n"
    project.write("a.py", code + "print(f().result())\nsettings.K = 2\nf().result()")
    assert project.script("a.py", status=1) == "1\n" and "`settings.K` is set here" in project.stderr


def test_a_step_that_is_not_cached_drops_stale_checkpoints(project):
    project.write("a.py", """
        import engine
        @engine.step(cacheable=False)
        def f():
            saved = engine.checkpoints() / "state" / "text"
            for _ in range(0 if saved.exists() else 2):
                with engine.saving("state") as folder:
                    folder.mkdir()
                    (folder / "text").write_text(open("in.txt").read())
            assert saved.read_text() == "new"
            return 1
    """)  # fmt: skip
    project.pipeline(it={"type": "python", "function": "a.py:f"})
    project.write("in.txt", "old")
    project.engine("run", status=1)
    project.write("in.txt", "new")
    assert value_of(project) == 1


def test_a_cached_run_starts_no_python_and_status_says_why_not(project):
    project.write("a.py", "open('../imports', 'a').write('x')\ndef f(): return 1")
    project.pipeline(it={"type": "python", "function": "a.py:f"})
    assert [project.run()["it"]["status"] for _ in range(2)] == ["ran", "cached"]
    assert Path("../imports").read_text() == "x"
    project.edit("a.py", "return 1", "return 2")
    assert "code: its content changed" in project.engine("status")


def test_an_edit_while_it_runs_spoils_nothing(project):
    code = "import os, time\ndef f():\n  open('../started', 'w')\n  while not os.path.exists('../go'): time.sleep(.01)\n  return 1"
    project.write("a.py", code)
    project.pipeline(it={"type": "python", "function": "a.py:f"})
    from conftest import COMMAND

    child = project.start(COMMAND, "run")
    project.wait_for("../started")
    project.edit("a.py", "return 1", "return 2")
    project.write("../go", "")
    assert "again next time" not in child.communicate()[1]
    assert Path(project.run()["it"]["path"], "value.json").read_text() == "2\n"


def test_steps_of_one_worker_share_no_state_and_no_random_numbers(project):
    code = """
        import random, numpy.random
        SEEN = []
        def f(at):
            SEEN.append(at)
            return [len(SEEN), random.random(), numpy.random.rand()]
    """
    project.pipeline(it={"type": "python", "function": "a.py:f", "sweep": {"args.at": [1, 2]}})
    for seeding, are_equal in (("", False), ("\n        random.seed(1); numpy.random.seed(1)", True)):
        project.write("a.py", code + seeding)
        one, other = (json.loads(Path(it["path"], "value.json").read_text()) for it in project.run("-j1").values())
        assert [a == b for a, b in zip(one, other)] == [True, are_equal, are_equal]


def test_a_generator_deep_in_a_module_is_not_shared(project):
    code = "import numpy\nclass Noise:\n  all = {'a': numpy.random.default_rng()}\ndef f(at): return Noise.all['a'].random()"
    project.write("a.py", code)
    project.pipeline(it={"type": "python", "function": "a.py:f", "sweep": {"args.at": [1, 2]}})
    assert len({it["path"] for it in project.run("-j1").values()}) == 2
