"""Results as Markdown."""

import os
import platform
from importlib.metadata import version

HEADER = "| Row | Ours | Peer | Ratio | Goal | Met |\n|---|--:|--:|--:|---|---|"


def figure(value, unit):
    return f"{value:,.{0 if value >= 100 else 1}f} {unit}"


def line(result):
    ours = peer = ratio = ""
    if "ours" in result:
        ours = figure(result["ours"], result["unit"])
    if "peer" in result:
        peer = f"{result['peer_name']}: {figure(result['peer'], result['unit'])}"
        ratio = f"{result['ratio']:.2f}x"
    met = "FAILED" if "error" in result else {True: "yes", False: "NO", None: ""}[result["met"]]
    return f"| {result['row']} | {ours} | {peer} | {ratio} | {result['goal']} | {met} |"


def notes(rounds, seconds, stacks):
    packages = ", ".join(f"{name} {version(name)}" for name in ("mcp-ext", "mcp", "fastmcp", "uvicorn"))
    return [
        f"- Ratio: the median of ours over the best peer's, in up to {rounds} rounds of {seconds} s for a rate.",
        f"- Python {platform.python_version()}, {platform.system()} {platform.machine()}; {packages}.",
        f"- Cores, shared by the driver and the server: {os.cpu_count()}.",
        *(f"- Over HTTP, {name} ran on {stack}, with no access log." for name, stack in stacks.items()),
    ]
