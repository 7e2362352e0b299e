"""How a network's answers compare with the labels."""

from collections import Counter

import numpy as np
from matplotlib.ticker import MaxNLocator

from hwnn.model.scores import score_rows
from hwnn.report.canvas import COLOURS, INK, legend_below
from hwnn.report.charts import bars, confusion
from hwnn.report.page.parts import Grid, Picture, Section, card, short
from hwnn.report.page.trial import Trial

_MOST_NAMED, _MOST_CELLS, _MOST_MISTAKES = 16, 512, 10
_MOST_OUTPUTS, _MOST_STEPS, _MOST_POINTS = 4, 300, 2000


def answers_section(trial: Trial) -> Section | None:
    if not trial.labelled.any():
        return None
    title, score, rows = trial.headline
    text = f"{title}: {score} {rows}."
    if trial.meaning.classes:
        return _confusion(trial, text)
    if trial.chooses:
        return Section("Answers", f"{text} A row is right only if all of its outputs are.", [_slips(trial)])
    outputs = trial.network.outputs
    text += f" The first {_MOST_OUTPUTS} of {outputs:,} outputs are drawn." * (outputs > _MOST_OUTPUTS)
    pictures = [_values(trial, each) for each in range(min(outputs, _MOST_OUTPUTS))]
    return Section("Answers", text, pictures, _breakdown(trial))


def _breakdown(trial: Trial) -> list[Grid]:
    rows = score_rows(trial.per_class, trial.per_label)
    return [Grid([title[0].upper() + title[1:] for title in rows[0]], rows[1:])] if rows else []


def _confusion(trial: Trial, text: str) -> Section:
    truth, answers = (each[trial.labelled, 0].astype(int) for each in (trial.truth, trial.answers))
    names = [*trial.meaning.classes, *["(no such class)"] * bool((truth < 0).any())]
    truth %= len(names)
    figure, axes = card(4)
    if len(names) <= _MOST_NAMED:
        confusion(axes, truth, answers, [short(name) for name in names])
        if len(names) * max(map(len, names)) > 36:
            for tick in axes.get_xticklabels():
                tick.set(rotation=45, ha="right", rotation_mode="anchor")
        digits = max(len(count.get_text()) for count in axes.texts)
        for count in axes.texts:
            count.set_fontsize(min(9, 330 / len(names) / digits))
        caption = "Right answers lie on the diagonal."
    else:
        cells, span = min(len(names), _MOST_CELLS), (-0.5, len(names) - 0.5)
        counts = np.histogram2d(truth, answers, cells, [span, span])[0]
        extent = *span, *span[::-1]
        image = axes.imshow(
            np.ma.masked_equal(counts, 0), "plasma", vmin=0, extent=extent, interpolation="none"
        )
        figure.colorbar(image, shrink=0.7, label="Rows", ticks=MaxNLocator(5, integer=True))
        axes.set(xlabel="The network's answer", ylabel="True class")
        caption = "Right answers lie on the diagonal. Classes go by their places in the network, from 0."
    wrong, rows = truth != answers, np.bincount(truth)
    mistakes = Counter(zip(truth[wrong].tolist(), answers[wrong].tolist(), strict=True))
    commonest = [
        [names[true], names[given], f"{count:,} of {rows[true]:,}"]
        for (true, given), count in mistakes.most_common(_MOST_MISTAKES)
    ]
    grids = [Grid(["True class", "Mistaken for", "Rows"], commonest)] * bool(commonest)
    return Section(
        "Answers", text, [Picture.of(figure, "Confusion matrix", caption)], grids + _breakdown(trial)
    )


def _slips(trial: Trial) -> Picture:
    wrong, rows = np.unique((trial.answers != trial.truth)[trial.labelled].sum(axis=1), return_counts=True)
    figure, axes = card(2.6)
    bars(axes, wrong, {"rows": rows})
    axes.set(xlabel="Wrong outputs", ylabel="Rows", xlim=(-0.6, max(wrong.max(), 3) + 0.6))
    return Picture.of(figure, "Rows, by how many of their outputs are wrong")


def _values(trial: Trial, output: int) -> Picture:
    truth, answers = trial.truth[:, output], trial.answers[:, output]
    figure, axes = card()
    if trial.network.has_state:
        axes.plot(answers[:_MOST_STEPS], color=COLOURS[5], linewidth=2.6, label="the network")
        axes.plot(truth[:_MOST_STEPS], color=INK, linestyle="--", linewidth=1, label="the label")
        axes.set(xlabel="Row", ylabel="Value")
        legend_below(figure)
        caption = "The network runs from a reset, on its own past."
    else:
        rows = np.flatnonzero(trial.labelled)
        rows = rows[:: -(-len(rows) // _MOST_POINTS)]
        axes.scatter(truth[rows], answers[rows], 9, COLOURS[0], alpha=0.5, linewidths=0, rasterized=True)
        axes.axline((truth[rows[0]],) * 2, slope=1, color=COLOURS[1], linestyle="--")
        axes.set(xlabel="The label", ylabel="The network's answer")
        caption = "A right answer lies on the dashed line."
    axes.grid(alpha=0.3)
    return Picture.of(figure, trial.network.data_labels[output].name or f"Output {output}", caption)
