"""As many graphs of a module as it takes to cover every batch size and length."""

from dataclasses import dataclass, field

from . import checks, influence, masks
from .programs import Program
from .shapes import LENGTH, ROWS, Sizes
from .state import State
from .subjects import Subject
from .writing import Json, Writer, generalised, guards_of

# Sizes that no layer is likely to have, so that none is taken for another.
USUAL_ROWS, USUAL_LENGTH = 3, 23
TRIED_ROWS = [*range(2, 66), 100, 128, 256, 1000, 1024, 4096]
MOST_GRAPHS = 6


@dataclass
class Variant:
    """One graph, as exported and as decomposed. With `samples`, it is found from those of fixed batch sizes."""

    exported: Program
    program: Program
    samples: list["Variant"] = field(default_factory=list)

    def holds_for(self, sizes: Sizes) -> bool:
        sizes = Sizes(self.program.sizes.rows, sizes.length) if self.samples else sizes
        return self.exported.holds_for(sizes) and self.program.holds_for(sizes)

    def write(self, state: State) -> tuple[Json, list[str]]:
        """The graph, and the place of each node in the user's code."""
        writer = Writer(self.program, state, masks.recognise(self.program))
        graph = writer.write(guards_of([self.exported, self.program]))
        if self.samples:
            rows = [it.program.sizes.rows for it in (self, *self.samples)]
            graph = generalised([graph, *(it.write(state)[0] for it in self.samples)], rows)
        return graph, writer.places


def usual_sizes(subject: Subject) -> Sizes:
    return Sizes(USUAL_ROWS, min(USUAL_LENGTH, subject.max_length))


def variant(subject: Subject, sizes: Sizes, supported: set[str], fixed: tuple[str, ...] = ()) -> Variant:
    exported = Program.of(subject, sizes, fixed)
    # At other sizes than its own, so that a size that it has taken for a constant shows.
    shorter = min(11, max(sizes.length - 1, min(sizes.length, 2)))
    others = [Sizes(rows, length) for length in (shorter, sizes.length) for rows in (2, sizes.rows)]
    if refusal := checks.difference(exported, next(filter(exported.holds_for, others), sizes)):
        raise refusal
    return Variant(exported, exported.decomposed(supported))


def cover(subject: Subject, supported: set[str]) -> list[Variant]:
    """The engine takes the first graph that holds for a batch. If none does, it pads the texts until one does."""
    usual, longest = usual_sizes(subject), subject.max_length
    found = [with_free_rows(subject, usual, supported)]
    if LENGTH in found[0].program.fixed and usual.length < longest:
        found = [with_free_rows(subject, Sizes(usual.rows, longest), supported)]
    if found[0].program.sizes.rows == 1:
        return found
    needed = [Sizes(rows, longest) for rows in (usual.rows, *TRIED_ROWS)]
    while missing := next((it for it in needed if not any(own.holds_for(it) for own in found)), None):
        if len(found) == MOST_GRAPHS:
            problem = f"its graph changes with the batch size in more than {MOST_GRAPHS} ways"
            raise subject.refuse(problem, "let no branch or loop depend on the batch size")
        found.append(variant(subject, missing, supported))
    return alone(found, supported) + found


def with_free_rows(subject: Subject, sizes: Sizes, supported: set[str]) -> Variant:
    first = variant(subject, sizes, supported)
    if ROWS not in first.program.fixed:
        return first
    first.samples = [variant(subject, Sizes(rows, sizes.length), supported, (ROWS,)) for rows in (5, 7)]
    try:
        state = State(subject)
        state.note_changes([it.program for it in (first, *first.samples)])
        first.write(state)
        return first
    except ValueError:
        if first.program.mutations or influence.mixes_examples(subject, sizes):
            hint = "take the batch size from `x.shape[0]`, and do not loop over the examples"
            raise subject.refuse("its graph changes with the batch size", hint) from None
        print("it loops over the examples, so each is computed alone, which is slow")
        return variant(subject, Sizes(1, subject.max_length), supported, (LENGTH,) * (LENGTH in first.program.fixed))


def alone(found: list[Variant], supported: set[str]) -> list[Variant]:
    """A graph for one example, if the module treats that otherwise than two."""
    program = found[0].exported
    subject, sizes = program.subject, Sizes(1, program.sizes.length)
    try:
        wanted = checks.outputs_of(subject, subject.draw(sizes))
    except Exception:
        # As with batch norm over one example, or a careless `squeeze`. The graph does what was meant.
        return []
    if found[0].samples:
        return []
    with checks.undisturbed(subject):
        outputs = program.run(subject.draw(sizes))
    is_same = all(checks.is_close(outputs[name].detach(), it, 1e-3) for name, it in wanted.items())
    return [] if is_same else [variant(subject, sizes, supported)]
