"""The document model of an HTML report, which the Jinja templates in `templates/` render.

A `Page` has `Section`s of text, figures, tables and clip cards. It renders to one self-contained HTML file,
with its images embedded as data URIs.
"""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from qhar.report.tables import Estimate, Table, escape_control_characters

if TYPE_CHECKING:
    from jinja2 import Template
    from matplotlib.figure import Figure

CSS_PIXELS_PER_INCH = 96


@dataclass(frozen=True)
class CaptionedFigure:
    """A matplotlib figure in a report.

    Attributes:
        name: The stem of its file names in a saved report.
        figure: The figure.
        caption: The text below it.
        scrollable: Whether it scrolls horizontally on a narrow screen, instead of shrinking to fit.
    """

    name: str
    figure: Figure
    caption: str = ""
    scrollable: bool = False

    @property
    def width_pixels(self) -> int:
        return round(self.figure.get_figwidth() * CSS_PIXELS_PER_INCH)

    @property
    def data_uri(self) -> str:
        return to_data_uri(self.to_bytes("svg"), "image/svg+xml")

    def to_bytes(self, file_format: str) -> bytes:
        """Render the figure as "svg" or "pdf", with no timestamp, so that the bytes are reproducible."""
        from matplotlib import rc_context

        from qhar.report.figures import RC_PARAMS

        metadata = {"Date" if file_format == "svg" else "CreationDate": None}
        with rc_context(RC_PARAMS), warnings.catch_warnings(), io.BytesIO() as buffer:
            warnings.filterwarnings("ignore", "Glyph")  # in SVG, the viewer's fonts draw the text
            self.figure.savefig(buffer, format=file_format, metadata=metadata)
            return buffer.getvalue()


@dataclass(frozen=True)
class ClipCard:
    """The thumbnail and prediction of one clip.

    Attributes:
        name: The clip's name.
        image_uri: The thumbnail as a data URI, or None if the clip cannot be drawn.
        prediction: The predicted label or the rejection reason.
        details: Sentences about the prediction.
        true_label: Given only for a misclassified clip.
    """

    name: str
    image_uri: str | None
    prediction: str
    details: str
    true_label: str | None = None


@dataclass(frozen=True)
class Section:
    """A titled part of a page. Its fields are rendered in the order of their definition.

    Attributes:
        title: The heading, which is also a link in the page's navigation.
        paragraphs: Plain text.
        figures: Figures, side by side where they fit.
        tables: Tables.
        definitions: A description list: a text for each term.
        cards: A grid of clips.
        code: A preformatted block.
        metadata: Collapsible lists of names and values, by title. The first is expanded.
    """

    title: str
    paragraphs: Sequence[str] = ()
    figures: Sequence[CaptionedFigure] = ()
    tables: Sequence[Table] = ()
    definitions: Mapping[str, str] = field(default_factory=dict)
    cards: Sequence[ClipCard] = ()
    code: str = ""
    metadata: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Page:
    """An HTML report.

    Attributes:
        title: The main heading.
        subtitle: The paragraph below it.
        key_metrics: The values that are highlighted at the top, by title.
        sections: The body.
        notices: Warnings, shown above the body.
    """

    title: str
    subtitle: str
    key_metrics: Mapping[str, Estimate]
    sections: Sequence[Section]
    notices: Sequence[str] = ()

    def render_html(self) -> str:
        """Render the page as a self-contained HTML document."""
        return _load_template("page.html").render(page=self)

    def render_files(self) -> dict[str, bytes]:
        """Return report.html, each table as LaTeX and each figure as SVG and PDF, by relative path."""
        files = {"report.html": self.render_html().encode()}
        for section in self.sections:
            files |= {f"tables/{table.name}.tex": table.latex().encode() for table in section.tables}
            files |= {
                f"figures/{figure.name}.{file_format}": figure.to_bytes(file_format)
                for figure in section.figures
                for file_format in ("svg", "pdf")
            }
        return files


def render_notebook_html(
    summary: Sequence[str], table: Table, notes: Sequence[str], figures: Sequence[CaptionedFigure]
) -> str:
    """Render an HTML fragment for `_repr_html_`. It has no stylesheet, so it inherits the notebook's."""
    return _load_template("notebook.html").render(summary=summary, table=table, notes=notes, figures=figures)


def to_data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


@cache
def _load_template(name: str) -> Template:
    """Load `templates/<name>`. It escapes HTML and control characters in every value that it prints."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    return Environment(
        loader=PackageLoader("qhar.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if hasattr(value, "__html__") else escape_control_characters(value),
    ).get_template(name)
