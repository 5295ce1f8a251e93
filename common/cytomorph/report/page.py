"""Self-contained HTML pages. Templates escape every value, so that users' names stay text."""

from base64 import b64encode
from io import BytesIO
from typing import TYPE_CHECKING

import cv2
from jinja2 import Environment, PackageLoader, StrictUndefined

from cytomorph.arrays import ByteArray

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TEMPLATES = Environment(
    loader=PackageLoader("cytomorph.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_page(template: str, **values: object) -> bytes:
    """Fill a template. One that extends page.html needs a `title`."""
    return _TEMPLATES.get_template(template).render(values).encode(errors="replace")


def data_uri(media_type: str, content: bytes) -> str:
    """Embed a file, as the `src` of an image."""
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def picture_uri(picture: ByteArray) -> str:
    """Embed a grey or RGB picture, as the `src` of an image."""
    _, content = cv2.imencode(".jpg", picture if picture.ndim == 2 else picture[..., ::-1])
    return data_uri("image/jpeg", content.tobytes())


def figure_uri(figure: "Figure") -> str:
    """Embed a Matplotlib figure, as the `src` of an image."""
    stream = BytesIO()
    figure.savefig(stream, format="png", dpi=110, metadata={"Software": None})
    return data_uri("image/png", stream.getvalue())
