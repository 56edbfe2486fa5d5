"""A Matplotlib animation that plays in Jupyter and saves a GIF, with nothing else installed."""

from collections.abc import Callable
from typing import Any

from matplotlib import pyplot
from matplotlib.animation import FuncAnimation

_PAUSE = 8  # frames for which the end is held


class Movie(FuncAnimation):
    """Calls `show` with each of the times. While it is not playing, the axes show the last."""

    def __init__(self, ax: Any, show: Callable[[int], Any], times: list[int]) -> None:
        self.figure, legend = ax.figure.figure, ax.get_legend()  # the whole, if `ax` is in a part
        show(times[-1])
        self.figure.draw_without_rendering()  # The legend finds a clear place, and must stay there.
        corner = ax.transAxes.inverted().transform(legend.get_window_extent().p0)
        legend.set_loc(tuple(corner))
        frames, interval = times + times[-1:] * _PAUSE, 100 if len(times) > 20 else 250
        super().__init__(self.figure, show, frames, lambda: show(times[-1]), interval=interval)

    def save(self, filename: Any, writer: Any = None, *args: Any, **kwargs: Any) -> None:
        """As Matplotlib's, but a GIF needs no FFmpeg."""
        is_gif = str(filename).lower().endswith(".gif")
        self.figure.draw_without_rendering()
        layout = self.figure.get_layout_engine()
        self.figure.set_layout_engine(None)  # to lay out each frame again would double the time
        try:
            super().save(filename, writer or ("pillow" if is_gif else None), *args, **kwargs)
        finally:
            self.figure.set_layout_engine(layout)

    def _repr_html_(self) -> str:
        pyplot.close(self.figure)  # or Jupyter would show a still picture too
        return self.to_jshtml()
