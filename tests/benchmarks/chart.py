"""Results as a chart. Needs the dependency group `chart`."""

import matplotlib as mpl
from matplotlib.figure import Figure

from .driver.wire import LEGACY, MODERN

COLOURS = {LEGACY: "#9ecae1", MODERN: "#08519c", None: "#636363"}
OFFSETS = {LEGACY: -0.19, MODERN: 0.19, None: 0}
TICKS = [0.5, 1, 2, 4, 8, 16, 32, 64]


def draw(results, path):
    """One bar for each row that sets us beside another product. Longer is better, for times and memory too."""
    results = [result for result in results if result.get("is_lead")]
    names = list(dict.fromkeys(result["name"] for result in results))
    figure = Figure(figsize=(9, 1 + 0.27 * len(names)), layout="constrained")
    axes = figure.subplots()
    for era, colour in COLOURS.items():
        if rows := [result for result in results if result["era"] == era]:
            leads = [row["ratio"] if row["more_is_better"] else 1 / row["ratio"] for row in rows]
            places = [names.index(row["name"]) + OFFSETS[era] for row in rows]
            bars = axes.barh(places, [lead - 1 for lead in leads], 0.38, left=1, color=colour, label=era or "no era")
            axes.bar_label(bars, [f"{lead:.1f}" for lead in leads], padding=2, fontsize=6)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick:g}x" for tick in TICKS])
    axes.minorticks_off()
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(2, color="black", linewidth=0.5, linestyle=":")
    axes.set_title("mcp-ext's lead over each row's peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False, fontsize=8)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mcp-ext"}):
        figure.savefig(path, metadata={"Date": None})
