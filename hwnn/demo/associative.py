"""Demos of Hebbian learning and Hopfield nets: pattern association, recall and optimisation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import hwnn
from hwnn import report
from hwnn.demo.example import Example, numbered

SIDE = 9
# The pixels that are flipped in each cue.
HEBB_FLIPS = 6
HOPFIELD_FLIPS = 12
# The size of the graph to cut, and the number of random starts.
NODES = 20
RUNS = 400


def _glyphs(sheet: str) -> NDArray[np.int64]:
    """Parse glyphs that are drawn side by side. Each becomes a row, in which ink is 1 and paper is 0."""
    ink = np.array([pixel == "#" for pixel in "".join(sheet.split())], np.int64)
    return ink.reshape(SIDE, -1, SIDE).swapaxes(0, 1).reshape(-1, SIDE * SIDE)


LETTERS = _glyphs("""
    ...###...  ##.....##  #########  .########  ##.....##
    ...###...  ##.....##  #########  ##.......  ###...###
    ..##.##..  ##.....##  ...###...  ##.......  .###.###.
    ..##.##..  ##.....##  ...###...  ##.......  ..#####..
    .##...##.  #########  ...###...  .#######.  ...###...
    .#######.  ##.....##  ...###...  .......##  ..#####..
    .#######.  ##.....##  ...###...  .......##  .###.###.
    ##.....##  ##.....##  ...###...  .......##  ###...###
    ##.....##  ##.....##  ...###...  ########.  ##.....##
""")
# An arrow, a heart, a tree, a smile and a box with a cross.
PICTURES = _glyphs("""
    ....#....  .##...##.  ....#....  .........  #########
    ....##...  ####.####  ...###...  .##...##.  ##.....##
    ....###..  #########  ..#####..  .##...##.  #.#...#.#
    ########.  #########  ...###...  .........  #..#.#..#
    #########  #########  ..#####..  .........  #...#...#
    ########.  .#######.  .#######.  #.......#  #..#.#..#
    ....###..  ..#####..  #########  ##.....##  #.#...#.#
    ....##...  ...###...  ....#....  .#######.  ##.....##
    ....#....  ....#....  ....#....  ..#####..  #########
""")


def _noisy(glyphs: NDArray[np.int64], flips: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Flip so many random pixels of each glyph."""
    return glyphs ^ (rng.random(glyphs.shape).argsort(axis=1) < flips)


def hebb(seed: int) -> Example:
    """Hetero-associative memory: one pass of Hebb's rule links each letter to a picture."""
    network = hwnn.fit((LETTERS, PICTURES), rule="hebb", name="hebb", seed=seed).network

    wanted = np.tile(PICTURES, (100, 1))
    cues = _noisy(np.tile(LETTERS, (100, 1)), HEBB_FLIPS, np.random.default_rng(seed))
    recalled = hwnn.predict(network, cues).values
    recall = float(np.mean((recalled == wanted).all(axis=1)))

    title = f"A noisy letter calls up exactly its picture {recall:.1%} of the time"
    figure, (left, right) = report.panels(title, (1, 1), (12, 3.2))
    count = len(LETTERS)
    report.tiles(left, {"letter": LETTERS, "picture": PICTURES}, SIDE)
    left.set_title("The pairs that were stored")
    report.tiles(right, {"input": cues[:count], "output": recalled[:count]}, SIDE)
    right.set_title(f"Recall, with {HEBB_FLIPS} pixels flipped")
    text = (
        f"One layer stores {count} pairs of a letter and a picture by Hebb's rule.\n"
        f"Exact recall from {len(cues)} letters with {HEBB_FLIPS} pixels flipped: {recall:.1%}."
    )
    return Example(network, text, "recall", recall, figure, numbered(cues, wanted))


def hopfield(seed: int) -> Example:
    """Auto-associative memory: a Hopfield net settles on the stored glyph that is nearest to its start."""
    glyphs = np.vstack([LETTERS[:4], PICTURES[[1, 3]]])
    network = hwnn.store_patterns(glyphs, rule="storkey", bits=4, seed=seed)

    wanted = np.tile(glyphs, (100, 1))
    probes = _noisy(wanted, HOPFIELD_FLIPS, np.random.default_rng(seed))
    recalled = hwnn.evaluate(network, probes)
    recall = float(np.mean((recalled == wanted).all(axis=1)))

    title = f"A Hopfield net restores {recall:.1%} of noisy glyphs exactly"
    figure, (axes,) = report.panels(title, size=(9, 4.6))
    count = len(glyphs)
    rows = {
        "stored": glyphs,
        f"input, with {HOPFIELD_FLIPS}\npixels flipped": probes[:count],
        "recalled": recalled[:count],
    }
    report.tiles(axes, rows, SIDE)
    text = (
        f"{SIDE * SIDE} neurons store {count} glyphs by Storkey's rule.\n"
        f"Exact recall of {len(probes)} probes with {HOPFIELD_FLIPS} pixels flipped: {recall:.1%}."
    )
    return Example(network, text, "recall", recall, figure, numbered(probes, wanted))


def _cut_sizes(links: NDArray[np.float32], sides: NDArray[Any]) -> NDArray[np.int64]:
    """Count, for each row of `sides`, the links that run from side 1 to side 0."""
    return np.asarray((sides @ links * (1 - sides)).sum(axis=1), np.int64)


def anneal(seed: int) -> Example:
    """Simulated annealing: noise lets a Hopfield net escape local minima, and find a maximum cut."""
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((NODES, NODES)) < 0.3, 1)
    links = (upper | upper.T).astype(np.float32)
    network = hwnn.max_cut(links, name="anneal", sweeps=200, seed=seed)

    starts = rng.integers(2, size=(RUNS, NODES))
    sides = hwnn.evaluate(network, starts)
    annealed = _cut_sizes(links, sides)
    greedy = _cut_sizes(links, hwnn.evaluate(hwnn.max_cut(links, temperatures=(), best=False), starts))
    every_split = np.indices((1,) + (2,) * (NODES - 1), np.int8).reshape(NODES, -1).T
    best = _cut_sizes(links, every_split).max()
    optimal = float(np.mean(annealed == best))

    title = f"Annealing finds the largest cut, of {best} links, in {optimal:.1%} of runs"
    figure, (left, right) = report.panels(title, (1, 1), (10, 5))
    report.cut(left, links, sides[0])
    left.set_title("The first run splits the nodes into left and right")
    sizes = np.arange(greedy.min(), best + 1)
    runs = {"with annealing": annealed, "with no noise": greedy}
    report.bars(right, sizes, {name: np.mean(cuts[:, None] == sizes, axis=0) for name, cuts in runs.items()})
    right.set(title="With no noise, the net gets stuck", xlabel="Links cut", ylabel=f"Share of {RUNS} runs")
    report.percent(right.yaxis)
    report.legend_below(figure)
    text = (
        f"A graph has {NODES} nodes and {upper.sum()} links. By brute force, at most {best} can be cut.\n"
        f"Runs that cut {best}: {optimal:.1%} with annealing, {np.mean(greedy == best):.1%} with no noise."
    )
    return Example(network, text, "optimal", optimal, figure, numbered(starts))
