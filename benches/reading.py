"""Times reading files into a dataset beside pandas, Polars and Pillow, and prints the ratios.

The engine's time is that of the whole command in a fresh workspace: it starts, hashes the input, reads it, and
writes, hashes and syncs the dataset. A peer's time is that of reading into memory, after its imports. Polars,
the peer for Parquet, also writes and syncs an Arrow file.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from processes import engine_binary, print_header, print_row, run_cold, run_script, write_steps

RANDOM = np.random.default_rng(0)
SIDE = 224
Step = dict[str, Any]


def words(count: int) -> np.ndarray:
    letters = RANDOM.integers(ord("a"), ord("z") + 1, (count, 10), dtype=np.uint8)
    return np.array([row[: 3 + index % 8].tobytes().decode() for index, row in enumerate(letters)])


def measurements(rows: int, columns: int = 20, decimals: int | None = 5) -> pd.DataFrame:
    values = RANDOM.normal(0, 10.0 ** (np.arange(columns) % 4), (rows, columns))
    frame = pd.DataFrame(values if decimals is None else values.round(decimals)).add_prefix("x")
    return frame.assign(y=RANDOM.choice(["yes", "no"], rows))


def records(rows: int) -> pd.DataFrame:
    """Like a customer table: counts, prices with gaps, and categories of few and of many values."""
    frame = measurements(rows, 6, 2)
    frame["x0"] = frame["x0"].mask(RANDOM.random(rows) < 0.1)
    counts = {f"n{digits}": RANDOM.integers(0, 10**digits, rows) for digits in (1, 2, 3, 6)}
    categories = {f"c{count}": RANDOM.choice(words(count), rows) for count in (3, 12, 50, 400, 20_000)}
    return frame.assign(**counts, **categories)


def events(rows: int) -> pd.DataFrame:
    seconds = RANDOM.integers(10**9, 2 * 10**9, rows).astype("datetime64[s]")
    return measurements(rows, 3).assign(time=seconds, day=seconds.astype("datetime64[D]").astype(str))


def reviews(rows: int) -> pd.DataFrame:
    vocabulary = np.append(words(2000), ["well,", '"so"'] * 20)
    return measurements(rows, 1).assign(text=[" ".join(row) for row in RANDOM.choice(vocabulary, (rows, 30))])


def write_lines(path: Path, frame: pd.DataFrame, size: float) -> None:
    """Repeats the rows, as making a gigabyte of different ones would take longer than all the timings."""
    if path.suffix == ".jsonl":
        header, body = "", frame.to_json(orient="records", lines=True)
    else:
        header, body = frame.head(0).to_csv(index=False), frame.to_csv(index=False, header=False)
    with path.open("wb") as file:
        file.writelines([header.encode(), *[body.encode()] * max(1, round(size / len(body)))])


def table(name: str, frame: Callable[[], pd.DataFrame], **fields: Any) -> Callable[[Path, float], Step]:
    def write(folder: Path, size: float) -> Step:
        path, rows = folder / name, frame()
        if path.suffix == ".parquet":
            pd.concat([rows] * max(1, round(size / (8 * rows.size)))).to_parquet(path, index=False)
        else:
            write_lines(path, rows, size)
        return {"type": "data::table", "path": name, "target": "y"} | fields

    return write


def picture(height: int, width: int) -> Image.Image:
    """Smooth shapes with some grain, which compress about as a photo does."""
    coarse = Image.fromarray(RANDOM.integers(0, 256, (height // 12, width // 12, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return Image.fromarray((smooth + RANDOM.normal(0, 5, (height, width, 1))).clip(0, 255).astype(np.uint8))


def write_copies(images: list[Image.Image], folder: Path, extension: str, count: int) -> None:
    folder.mkdir(parents=True)
    for index in range(max(count, len(images))):
        path = folder / f"{index}.{extension}"
        if index < len(images):
            images[index].save(path, quality=90)
        else:
            shutil.copy(folder / f"{index % len(images)}.{extension}", path)


def photos(extension: str, height: int, width: int, size: int | None) -> Callable[[Path, float], Step]:
    def write(folder: Path, pixels: float) -> Step:
        for label in "ab":
            images = [picture(height, width), picture(width, height)]
            write_copies(images, folder / "images" / label, extension, int(pixels / max(height * width, 10_000) / 2))
        return {"type": "data::images", "path": "images", "size": size}

    return write


def masks(folder: Path, pixels: float) -> Step:
    images = [picture(375, 500) for _ in range(4)]
    regions = [picture(48, 48).quantize(8).resize((500, 375), Image.Resampling.NEAREST) for _ in images]
    for region in regions:
        region.putpalette(bytes(range(0, 240, 10)))
    write_copies(images, folder / "images", "jpg", int(pixels / (375 * 500)))
    write_copies(regions, folder / "masks", "png", int(pixels / (375 * 500)))
    return {"type": "data::segmentation", "images": "images", "masks": "masks", "size": SIDE}


@dataclass
class Case:
    write: Callable[[Path, float], Step]
    # Bytes of text, of numbers in memory for Parquet, and pixels for images.
    size: float


CASES = {
    "csv": Case(table("table.csv", lambda: records(100_000)), 1e9),
    "csv-numbers": Case(table("table.csv", lambda: measurements(20_000)), 2e8),
    "csv-17-digits": Case(table("table.csv", lambda: measurements(10_000, decimals=None)), 2e8),
    "csv-2000-columns": Case(table("table.csv", lambda: measurements(200, 2000)), 2e8),
    "csv-dates": Case(table("table.csv", lambda: events(50_000)), 1e8),
    "csv-text": Case(table("table.csv", lambda: reviews(20_000), text="text"), 2e8),
    "jsonl": Case(table("table.jsonl", lambda: records(20_000)), 5e7),
    "parquet": Case(table("table.parquet", lambda: records(300_000)), 3e8),
    "parquet-numbers": Case(table("table.parquet", lambda: measurements(300_000)), 2e8),
    "jpeg": Case(photos("jpg", 375, 500, SIDE), 2e8),
    "jpeg-large": Case(photos("jpg", 1500, 2000, SIDE), 3e8),
    "png-small": Case(photos("png", 32, 32, None), 1e8),
    "masks": Case(masks, 1e8),
}


def decode(path: Path, step: Step) -> np.ndarray:
    """As the step does it, and with the JPEG decoder's own downscaling."""
    with Image.open(path) as image:
        if path.parent.name == "masks":
            return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.NEAREST))
        if step["size"] is None:
            return np.asarray(image.convert("RGB"))
        image.draft("RGB", (2 * SIDE, 2 * SIDE))
        fit = Image.Image.resize if "masks" in step else ImageOps.fit
        return np.asarray(fit(image.convert("RGB"), (SIDE, SIDE), Image.Resampling.BICUBIC))


def store_with_polars(path: Path) -> int:
    import polars

    frame = polars.read_parquet(path)
    with tempfile.TemporaryFile(dir=path.parent) as file:
        frame.write_ipc(file)
        file.flush()
        os.fsync(file.fileno())
    return len(frame)


def read_as_peer(folder: Path) -> None:
    step = json.loads((folder / "pipeline.json").read_text())["steps"]["data"]
    path = folder / step.get("path", "")
    if path.suffix == ".parquet":
        import polars  # noqa: F401 (off the clock, and out of the other peers' memory)
    start = time.perf_counter()
    if path.suffix == ".csv":
        dates = [name for name in pd.read_csv(path, nrows=0) if name in ("time", "day")]
        count = len(pd.read_csv(path, parse_dates=dates))
    elif path.suffix == ".jsonl":
        count = len(pd.read_json(path, lines=True))
    elif path.suffix == ".parquet":
        count = store_with_polars(path)
    else:
        files = [file for file in folder.glob("**/*") if file.suffix in (".jpg", ".png")]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            count = len(list(pool.map(lambda file: decode(file, step), files)))
    print(json.dumps({"seconds": time.perf_counter() - start, "count": count}))


def write_case(name: str, folder: Path, scale: float) -> float:
    """Writes the input and its pipeline, and gives the megabytes."""
    step = CASES[name].write(folder, CASES[name].size * scale)
    write_steps(folder, {"data": step})
    # Otherwise the engine's sync would wait for the input to reach the disk too.
    os.sync()
    return sum(file.stat().st_size for file in folder.glob("**/*") if file.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of each input")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each side to take the best of")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        read_as_peer(args.peer)
        return
    binary = engine_binary()
    print_header("Input", "MB", "engine, s", "Peer, s", "Peer / engine", "engine MB", "Peer MB")
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder:
            megabytes, ours, theirs = write_case(name, Path(folder), args.scale), [], []
            for _ in range(args.rounds):
                ours.append(run_cold(binary, Path(folder)))
                theirs.append(run_script(Path(sys.argv[0]).name, "--peer", folder))
        our_time = min(each.seconds for each in ours)
        their_time = min(each.last_json_line()["seconds"] for each in theirs)
        figures = [f"{figure:.2f}" for figure in (our_time, their_time, their_time / our_time)]
        print_row(name, f"{megabytes:.0f}", *figures, f"{ours[0].peak_mb:.0f}", f"{theirs[0].peak_mb:.0f}")


if __name__ == "__main__":
    main()
