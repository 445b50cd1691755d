"""One HTML page that needs no other file. Every string passes through `tag`, which escapes it."""

import base64
import html
from collections.abc import Iterable, Mapping
from importlib import resources

from .table import Table, escape_unprintable

POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Markup(str):
    """Text that is HTML already."""


def tag(name: str, /, *children: str, **attributes: str) -> Markup:
    """`class_` and `http_equiv` stand for class and http-equiv."""
    inside = "".join(c if isinstance(c, Markup) else html.escape(escape_unprintable(c)) for c in children)
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(escape_unprintable(value))}"'
        for key, value in attributes.items()
    )
    return Markup(f"<{name}{pairs}>" + ("" if name in ("img", "meta") else f"{inside}</{name}>") + "\n")


def render_table(content: Table) -> Markup:
    def render_row(cell: str, texts: list[str]) -> Markup:
        kinds = ["text"] * content.text_column_count + ["number"] * len(texts)
        return tag("tr", *(tag(cell, text, class_=kind) for text, kind in zip(texts, kinds, strict=False)))

    rows = (render_row("td", texts) for texts in content.rows)
    return tag("div", tag("table", render_row("th", content.header), *rows), class_="scroll")


def render_cards(values: Mapping[str, str]) -> Markup:
    return tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in values.items()))


def render_details(title: str, content: Markup) -> Markup:
    return tag("details", tag("summary", title), content)


def render_links(targets: Mapping[str, str]) -> Markup:
    return tag("nav", *(tag("a", text, href=f"#{anchor}") for anchor, text in targets.items()))


def render_figure(anchor: str, title: str, caption: str, png: bytes, inches: float) -> Markup:
    source = "data:image/png;base64," + base64.b64encode(png).decode()
    image = tag("img", src=source, alt=title, width=str(round(inches * 128)))
    return tag("figure", tag("h3", title), tag("figcaption", caption), image, id=anchor)


def render_document(title: str, body: Iterable[Markup]) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=POLICY),
        tag("title", title),
        tag("style", Markup(resources.files("mfp_post").joinpath("page.css").read_text("utf-8"))),
    )
    return "<!DOCTYPE html>\n" + tag("html", head, tag("body", *body), lang="en")
