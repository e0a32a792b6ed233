"""The page's two kinds of plot."""

from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

COLOURS = {"policyline": "#1f6feb", "SB3": "#d97706", "SBX": "#6b7280"}


def ratio_bars(bars, label):
    figure = Figure((7.5, 0.3 * len(bars) + 0.9), layout="constrained")
    axes = figure.subplots()
    middles = list(map(median, bars.values()))
    ranges = [[median(own) - min(own) for own in bars.values()], [max(own) - median(own) for own in bars.values()]]
    drawn = axes.barh(list(bars), [one - 1 for one in middles], left=1, xerr=ranges, color=COLOURS["policyline"])
    axes.bar_label(drawn, [f"{one:.1f}×" for one in middles], padding=4)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel=label, xlim=(0.95 * min(1, *map(min, bars.values())), 1.6 * max(middles)))
    ticks = [tick for tick in (1, 2, 3, 5, 10, 20, 50) if tick < 1.6 * max(middles)]
    axes.set_xticks(ticks, [f"{tick}×" for tick in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def learning_curves(panels):
    """Each panel is a target and, for each contender, the `[seconds, return]` points of its runs."""
    figure = Figure((4.2 * len(panels), 3.2), layout="constrained")
    for axes, (title, (target, curves)) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True
    ):
        for who, runs in curves.items():
            for seed, points in enumerate(runs):
                axes.plot(*zip(*points, strict=True), color=COLOURS[who], linewidth=1, label=None if seed else who)
        axes.axhline(target, color="black", linewidth=0.8, linestyle=":")
        axes.set(title=title, xlabel="Seconds since the command began", ylabel="Training return", xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure
