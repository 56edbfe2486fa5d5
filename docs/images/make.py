"""Draw the manual's pictures again, by running the pages that show how they are made.

Run `python -m docs.images.make` at the top of the repository, with the `test` extra installed.
"""

import contextlib
import runpy
from pathlib import Path

import matplotlib
from PIL import Image, ImageSequence

from tests.test_docs import script_of

HERE = Path(__file__).resolve().parent


def shrink(gif):
    """Give all the frames one small palette, so that each need hold only what has changed."""
    with Image.open(gif) as film:
        frames = [(x.convert("RGB"), x.info["duration"]) for x in ImageSequence.Iterator(film)]
    palette = frames[-1][0].quantize(128, Image.Quantize.FASTOCTREE)
    first, *rest = (x.quantize(palette=palette, dither=Image.Dither.NONE) for x, _ in frames)
    first.save(gif, save_all=True, append_images=rest, duration=[t for _, t in frames], loop=0)
    assert gif.stat().st_size < 600_000, "too large for the README"


if __name__ == "__main__":
    matplotlib.use("agg")
    matplotlib.rcParams.update({"savefig.dpi": 120, "figure.figsize": (7.5, 4.5)})
    course = "gradient-descent", "backpropagation", "first-net", "six-optimizers", "not-training"
    for page in (*course, "seeing", "nets"):
        with contextlib.chdir(HERE):
            exec(script_of((HERE.parent / f"{page}.md").read_text("utf-8")), {})
    shrink(HERE / "descent.gif")
    (HERE / "pretrained.safetensors").unlink()
    for example in ("vae.py", "gan.py"):
        with contextlib.chdir(HERE):
            runpy.run_path(str(HERE.parents[1] / "examples" / example), run_name="__main__")
