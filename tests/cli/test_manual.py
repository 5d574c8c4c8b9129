"""The manual and the command line agree."""

import re
import shlex
from pathlib import Path

from pptpp.cli import COMMANDS, make_parser

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "cli.md").read_text("utf-8")


def test_the_page_gives_each_command_exactly_its_options():
    documented = {
        (command, flag)
        for commands, table in re.findall(r"^For (.*):\n\n((?:\|.*\n)+)", PAGE, re.M)
        for command in re.findall(r"`(\w+)`", commands)
        for row in table.splitlines()
        for flag in re.findall(r"`(-[\w-]+)", row.split("|")[1])
    }
    parsers = make_parser()._actions[-1].choices
    assert documented == {
        (command, flag)
        for command, parser in parsers.items()
        for flag in parser._option_string_actions.keys() - {"-h", "--help"}
    }
    assert set(re.findall(r"^pptpp (\w+)", PAGE, re.M)) == set(COMMANDS)


def test_every_command_in_the_manual_is_understood():
    pages = [page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))]
    blocks = re.findall(r"^```sh\n(.*?)^```", "\n".join(pages), re.S | re.M)
    # A line with [--options] in brackets is a synopsis.
    lines = re.findall(r"^pptpp (?!.*\[-)(.*)", "".join(blocks).replace("\\\n", ""), re.M)
    assert len(lines) > 10
    for line in lines:
        make_parser().parse_args(shlex.split(line, comments=True))
