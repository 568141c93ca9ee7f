"""Draws the manual's pictures into docs/pictures/: python docs/tools/pictures.py

Most redraw a figure of Frey et al., from popmask's own generators and masking.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

import popmask
from popmask.metrics import normals
from popmask.release import populations

ROOT = Path(__file__).resolve().parents[2]
SOURCE, MASKED, NEUTRAL = "#b4500f", "#1f66a8", "#555555"


def people():
    return popmask.read_table(ROOT / "data/people.csv")[["height", "weight"]]


def cloud(axes, x, y, colour, title=""):
    axes.scatter(x, y, s=7, color=colour, alpha=0.35, linewidths=0)
    axes.set_title(title)


def masking():
    source = people()
    figure = Figure((8.4, 3.5), layout="constrained")
    tables = {"Confidential": (source, SOURCE), "Released": (popmask.mask(source, "weight", seed=1), MASKED)}
    for half, (title, (table, colour)) in zip(figure.subfigures(1, 2, wspace=0.06), tables.items(), strict=True):
        (top, corner), (main, side) = half.subplots(
            2, 2, sharex="col", sharey="row", width_ratios=[6, 1], height_ratios=[1, 5]
        )
        cloud(main, table.height, table.weight, colour)
        main.set(xlabel="Height (free)", ylabel="Weight (marked)")
        top.hist(table.height, 30, color=colour, alpha=0.7)
        side.hist(table.weight, 30, color=colour, alpha=0.7, orientation="horizontal")
        for margin in top, side, corner:
            margin.set_axis_off()
        half.suptitle(f"{title}: correlation {table.height.corr(table.weight):z.2f}")
    return figure


def formula():
    """Figure 3."""
    variables, source = {"bmi": "weight / (height / 100) ** 2", "size": "height * weight / 100"}, people()
    masked = popmask.mask(source, "bmi", variables=variables, seed=1)
    figure = Figure((8.4, 6), layout="constrained")
    panels = figure.subplots(2, 2, sharex="col", sharey="col", gridspec_kw={"hspace": 0.08})
    for axes in panels[0]:
        axes.tick_params(labelbottom=True)
    titles = ("1. The source's columns", "2. Its variables"), ("4. The released columns", "3. The variables, masked")
    for (left, right), names, table, colour in zip(panels, titles, (source, masked), (SOURCE, MASKED), strict=True):
        cloud(left, table.height, table.weight, colour, names[0])
        cloud(right, table.eval(variables["size"]), table.eval(variables["bmi"]), colour, names[1])
        left.set(xlabel="Height", ylabel="Weight")
        right.set(xlabel="Size, or height times weight (free)", ylabel="BMI (marked)")
    return figure


def normal():
    """Figure 4."""

    def draw(rows, rng):
        return populations.normal(rows, rng).to_pandas()

    def outline(axes, rows, colour, label):
        turn = np.linspace(0, 2 * np.pi, 200)
        axes.plot(*2 * np.linalg.cholesky(rows.cov()) @ [np.cos(turn), np.sin(turn)], color=colour, lw=2, label=label)

    figure = Figure((8.4, 3.9), layout="constrained")
    for axes, angle in zip(figure.subplots(1, 2, sharey=True), (15, 35), strict=True):
        masked = popmask.mask(draw, "z1", map="linear", angle=angle, seed=1).sample(100_000, seed=1)
        cloud(axes, masked.x1[:1000], masked.x2[:1000], MASKED, f"Marked at {angle}°")
        outline(axes, draw(100_000, np.random.default_rng(1)), SOURCE, "Original, M")
        outline(axes, masked, MASKED, "Masked, T")
        axes.add_patch(Circle((0, 0), 2, fill=False, color=NEUTRAL, ls="--", label="White noise, Z"))
        axes.axline((0, 0), slope=np.tan(np.radians(angle)), color="black", lw=0.8, label="Marked direction")
        axes.set(aspect=1, xlim=(-4, 4), ylim=(-3, 3), xlabel="x1", ylabel="x2")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def cube():
    """The example of section 3.2."""
    source = populations.cube(4000, np.random.default_rng(1)).to_pandas()
    masked = popmask.mask(source, "radius", map="spherical", seed=1)
    figure = Figure((7.4, 4), layout="constrained")
    tables = ("The unit cube, from above", source, SOURCE), ("With the radius masked", masked, MASKED)
    for axes, (title, table, colour) in zip(figure.subplots(1, 2, sharex=True, sharey=True), tables, strict=True):
        cloud(axes, table.x1, table.x2, colour, title)
        axes.add_patch(Rectangle((0, 0), 1, 1, fill=False))
        axes.set(aspect=1, xlabel="x1", ylabel="x2")
    return figure


def distances():
    """Figure 7."""
    original, noise = normals.Normal.centred(np.diag([2.5, 0.4])), normals.Normal.centred(np.eye(2))
    angles = np.linspace(0, 90, 181)
    turns = zip(np.cos(np.radians(angles)), np.sin(np.radians(angles)), strict=True)
    targets = [original.masked(np.array([[cos, sin], [-sin, cos]]), 1) for cos, sin in turns]
    measures = {
        "2-Wasserstein": normals.wasserstein,
        "Kullback-Leibler": normals.kullback_leibler,
        "Hellinger": normals.hellinger,
    }
    figure = Figure((8.4, 3.1), layout="constrained")
    for axes, (title, distance) in zip(figure.subplots(1, 3), measures.items(), strict=True):
        axes.plot(angles, [distance(target, original) for target in targets], SOURCE, label="From the original, M")
        axes.plot(angles, [distance(target, noise) for target in targets], NEUTRAL, ls="--", label="From white noise")
        axes.set(title=title, xlabel="Marked angle, in degrees", xticks=[0, 30, 60, 90], ylim=(0, None))
    figure.axes[0].set_ylabel("Distance to T")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def approaches():
    """Figures 5 and 8 to 10, and popmask's own approach."""
    chains = {
        "gan": ["White noise", "*GAN"],
        "augmentation": ["Model of\nthe source", "*GAN"],
        "transport": ["Model of\nthe source", "*Transport\nmap"],
        "transfer": ["GAN trained\non the source", "*The same GAN,\ntrained further"],
        "hybrid": ["Model of\nthe source", "*Transport\nmap", "*GAN"],
        "recovery": ["Source", "*Inferred\nmarking", "A model for\neach group"],
    }
    figure = Figure((8.4, 4.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-1.25, 3.45), ylim=(len(chains) + 0.1, -0.5))
    axes.set_axis_off()

    def box(x, y, text):
        fill = "#cfe2f5" if text.startswith("*") else "white"
        axes.add_patch(Rectangle((x - 0.39, y - 0.37), 0.78, 0.74, facecolor=fill, edgecolor=NEUTRAL))
        axes.text(x, y, text.lstrip("*"), ha="center", va="center")

    for y, (name, steps) in enumerate(chains.items()):
        axes.text(-1.25, y, name, va="center", family="monospace")
        places = [*range(len(steps)), 3]
        for x, text in zip(places, [*steps, "Estimate\nof T"], strict=True):
            box(x, y, text)
        for start, end in pairwise(places):
            axes.annotate("", (end - 0.39, y), (start + 0.39, y), arrowprops={"arrowstyle": "->"})
    axes.text(1.5, len(chains) - 0.15, "Shaded parts learn from the small masked sample.", ha="center", color=MASKED)
    return figure


if __name__ == "__main__":
    rcParams.update({"font.size": 10.5, "axes.titlesize": 11.5, "axes.spines.top": False, "axes.spines.right": False})
    for picture in masking, formula, normal, cube, distances, approaches:
        picture().savefig(ROOT / f"docs/pictures/{picture.__name__}.png", dpi=130, metadata={"Software": None})
