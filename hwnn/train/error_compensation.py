"""Rounding weights with error compensation, by the method of GPTQ (Frantar and others, 2022)."""

from typing import Any

import numpy as np

from hwnn.spec import Dense, Format
from hwnn.train.arrays import Reals
from hwnn.train.mlp import rounded
from hwnn.train.quantise import model_of

# Errors are compensated within blocks of this many inputs, which bounds the size of the Hessian.
_BLOCK_INPUTS = 1024
# This share of the Hessian's mean diagonal is added to the diagonal before it is inverted.
_DAMPING = 0.02


class CalibrationData:
    """A layer's inputs on the calibration rows.

    Attributes
    ----------
    codes : array of int
        Of shape (rows, inputs).
    formats : tuple of Format
        One per input.
    steps, mean : array
        Each input's step, and its mean value.
    """

    def __init__(self, codes: Any, formats: tuple[Format, ...]) -> None:
        self.codes = codes
        self.formats = formats
        self.steps = np.array([stored.step for stored in formats])
        self.mean = codes.mean(axis=0) * self.steps
        self._compensations: dict[int, Reals] = {}

    def through(self, layer: Dense) -> "CalibrationData":
        """Return the outputs of `layer` on these inputs."""
        return CalibrationData(model_of([layer], self.formats)(self.codes), layer.output_formats)

    def rounded(self, weights: Reals, weight_format: Format) -> Reals:
        """Round `weights` of shape (inputs, neurons) with error compensation. Zeros stay zero."""
        result = np.empty_like(weights)
        errors = np.empty_like(weights)
        for start in range(0, len(weights), _BLOCK_INPUTS):
            compensation = self._compensation(start)
            for index, row in enumerate(range(start, start + len(compensation))):
                wanted: Any = weights[row] - compensation[index, :index] @ errors[start:row]
                result[row] = np.where(weights[row] != 0, rounded(wanted, weight_format), 0)
                errors[row] = wanted - result[row]
        return result

    def _compensation(self, start: int) -> Reals:
        """Return the Cholesky factor of a block's inverse Hessian, scaled to a unit diagonal.

        Element (i, j) is the share of input j's rounding error that input i's weight compensates for.
        """
        if start not in self._compensations:
            block = slice(start, start + _BLOCK_INPUTS)
            centred = (self.codes[:, block] * self.steps[block] - self.mean[block]).astype(np.float32)
            hessian = (centred.T @ centred).astype(float)
            hessian += np.eye(len(hessian)) * (_DAMPING * hessian.diagonal().mean() or 1)
            factor = np.linalg.cholesky(np.linalg.inv(hessian))
            self._compensations[start] = factor / factor.diagonal()
        return self._compensations[start]
