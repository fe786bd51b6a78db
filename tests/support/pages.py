"""Running a page of the manual. tests/test_docs.py gives the rules."""

import ast
import json
import re
import subprocess
import textwrap
import tomllib

from tests.support.processes import environment, require_program

PARSERS = {"toml": tomllib.loads, "json": json.loads, "python": ast.parse}
BLOCK = re.compile(r"^( *)```(?P<language>\w*)(?P<info>.*)\n(?P<body>(?:.*\n)*?)\1```$", re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def run_page(page, folder, variables, prelude):
    """`prelude` is bash that runs before each command."""
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        body = textwrap.dedent(block["body"])
        if parse := PARSERS.get(block["language"]):
            parse(body)
        if title := re.search(r'title="(.+?)"', block["info"]):
            (folder / title[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / title[1]).write_text(body, encoding="utf-8")
        elif block["language"] == "console":
            assert body.startswith("$ "), f"A console block starts with a command:\n{body}"
            for command, expected in COMMAND.findall(body):
                _check_command(command, expected, folder, variables, prelude)


def _check_command(command, expected, folder, variables, prelude):
    done = subprocess.run(
        [require_program("bash"), "-o", "pipefail", "-c", prelude + command],
        cwd=folder,
        env=environment(variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    report = f"$ {command}\n{done.stdout}(exit status {done.returncode})\nThe page says:\n{expected}"
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in expected.split("..."))
    assert re.fullmatch(pattern, " ".join(done.stdout.split())), report
    assert (done.returncode != 0) == ("Error:" in expected), report
