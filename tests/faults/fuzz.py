"""python -m tests.faults.fuzz TARGET [libFuzzer's flags]. Needs the dependency group `fuzz`."""

import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mcp_ext_core", "mcp_ext_plugins", "tomllib", "jwt"]):
    from tests.faults.targets import TARGETS

if sys.argv[1:2] not in ([name] for name in TARGETS):
    sys.exit(f"Name one of: {' '.join(TARGETS)}")
prepare, seeds = TARGETS[sys.argv[1]]
# libFuzzer ends the process itself, so the folder stays. It holds the inputs that failed.
folder = tempfile.tempdir = os.environ["XDG_CONFIG_HOME"] = tempfile.mkdtemp(prefix="mcp-ext-fuzz-")
(corpus := Path(folder, "corpus")).mkdir()
for number, seed in enumerate(seeds):
    (corpus / str(number)).write_bytes(seed)
words = [
    "1e999",
    "NaN",
    "inf",
    "null",
    "true",
    "[]",
    "{}",
    "-1",
    "9" * 30,
    r"\\ud800",
    r"\\u0000",
    "~a",
    "${",
    "1979-05-27",
]
Path(folder, "words").write_text("".join(f'"{word}"\n' for word in words))
flags = ["-max_total_time=60", "-timeout=10", f"-dict={folder}/words", f"-artifact_prefix={folder}/", *sys.argv[2:]]
with prepare() as check:
    atheris.Setup([sys.argv[0], *flags, str(corpus)], check)
    atheris.Fuzz()
