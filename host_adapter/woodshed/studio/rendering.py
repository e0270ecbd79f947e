"""A screen's answer as HTML, in which users' text stays text."""

import re
import time
from functools import cache
from pathlib import Path

import jinja2

from woodshed_schemas import display
from woodshed_schemas.display.printing import printable_page
from woodshed_schemas.display.units import clock, duration, size
from woodshed_schemas.display.wordings import in_studio, title_of
from woodshed_schemas.messages import Message, counted, listed, worded

from .media import media_link
from .web import Page, as_field, link
from .work.form import short_model_name


def render(page: Page) -> str:
    html = _environment().get_template(page.template).render(page.context)
    return printable_page(html).encode("utf-8", "replace").decode()


def in_words(text: str) -> str:
    return worded(text, in_studio) if isinstance(text, Message) else text


def _split_at_code(sentence: str, users_text: str) -> list[str]:
    """Every second piece stood between backticks. A sentence that quotes backticks of a user's stays whole."""
    text = in_words(sentence)
    if "`" in users_text and users_text in text:
        return [text]
    return re.split(r"`([\w. -]+)`", text)


def _from_home(path: Path) -> Path:
    return "~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path


def _when(moment: float) -> str:
    return time.strftime("%d %b, %H:%M", time.localtime(moment)).lstrip("0")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent / "templates", display.FOLDER]),
        autoescape=True,
        finalize=lambda value: in_words(value) if isinstance(value, Message) else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(link=link)
    environment.filters.update(
        as_field=as_field,
        clock=clock,
        counted=counted,
        duration=duration,
        from_home=_from_home,
        listed=listed,
        media=media_link,
        model_name=short_model_name,
        number="{:,}".format,
        size=size,
        split_at_code=_split_at_code,
        title_of=title_of,
        when=_when,
        truncate=lambda text, length: jinja2.filters.do_truncate(environment, in_words(text), length),
    )
    return environment
