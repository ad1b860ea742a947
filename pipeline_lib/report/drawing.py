"""A matplotlib figure that needs no display, no pyplot and no set-up in a notebook."""

import io
import warnings

from matplotlib.figure import Figure


class Drawing(Figure):
    def png(self) -> bytes:
        file = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks is drawn as boxes
            self.savefig(file, format="png", dpi=100, metadata={"Software": None})
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.png()
