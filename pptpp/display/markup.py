"""Users' text on a page or in a picture, where it has to stay text."""

import html

from pptpp.errors import quoted


def untypeset(markup: str) -> str:
    """HTML in which a notebook does not take a mark such as $x$ for a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def verbatim(text: str) -> str:
    """HTML that shows `text` as a terminal would.

    >>> "&lt;b&gt;" in verbatim("<b>")
    True
    """
    return untypeset(f"<pre>{html.escape(text)}</pre>")


def visible(name: str) -> str:
    """`name`, in quotes if it holds anything that cannot be seen.

    >>> print(visible("a b"), visible(" "), visible("\\n"))
    a b " " "\\n"
    """
    return name if name and name.isprintable() and name == name.strip() else quoted(name)
