"""The normal equations of a robot, whose drives' parameters meet only through the bodies'.

    H = [ C   Bᵀ ]     C: the shared parameters, dense
        [ B   D  ]     D: block diagonal, one block for each drive or set of coupled drives

Eliminating the blocks leaves the Schur complement C − Bᵀ D⁻¹ B. So the cost of a solution grows
with the number of drives, not with its cube, and a bound that takes hold changes one block only.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from torquefit.estimation.linear import cholesky
from torquefit.numerics.arrays import Array, Bool, Float, Int


@dataclass(frozen=True)
class Arrowhead:
    """A symmetric matrix of `size` rows. `shared` and `own` say which rows each part has.

    Blocks are padded to one width, with the index `size` and with zeros. Each one's border is
    zero outside its `spans`, as a drive meets only the bodies that it carries.
    """

    size: int
    shared: Int[Array, " m"]
    own: Int[Array, "blocks k"]
    corner: Float[Array, "m m"]
    border: Float[Array, "blocks k m"]
    blocks: Float[Array, "blocks k k"]
    spans: Sequence[slice]

    @classmethod
    def of(cls, matrix: Float[Array, "p p"], groups: Sequence[np.ndarray] = ()) -> "Arrowhead":
        """`matrix`, which must be zero between any two of the `groups` of indices."""
        size = len(matrix)
        own = np.full((len(groups), max(map(len, groups), default=0)), size)
        for row, group in zip(own, groups, strict=True):
            row[: len(group)] = group
        shared, padded = np.setdiff1d(np.arange(size), own), np.pad(matrix, (0, 1))
        columns = padded.take(shared, axis=1)
        blocks = padded[own[:, :, None], own[:, None]]
        met = [np.flatnonzero(row) for row in columns[own].any(axis=1)]
        spans = [slice(x[0], x[-1] + 1) if len(x) else slice(0) for x in met]
        return cls(size, shared, own, columns[shared], columns[own], blocks, spans)

    def __matmul__(self, vector: Float[Array, " p"]) -> Float[Array, " p"]:
        shared, own = vector[self.shared], np.append(vector, 0.0)[self.own]
        border = self.border.reshape(own.size, len(shared))
        by_own = (border @ shared).reshape(own.shape) + (self.blocks @ own[..., None])[..., 0]
        return self.joined(self.corner @ shared + own.ravel() @ border, by_own)

    def joined(self, shared: np.ndarray, own: np.ndarray) -> Float[Array, " p"]:
        """One vector from its values at `shared` and at `own`."""
        vector = np.empty(self.size + 1)
        vector[self.shared], vector[self.own] = shared, own
        return vector[:-1]

    def diagonal(self) -> Float[Array, " p"]:
        return self.joined(self.corner.diagonal(), self.blocks.diagonal(0, 1, 2))

    def plus_diagonal(self, added: Float[Array, " p"]) -> "Arrowhead":
        blocks = self.blocks + np.append(added, 0.0)[self.own, None] * np.eye(self.own.shape[1])
        return replace(self, corner=self.corner + np.diag(added[self.shared]), blocks=blocks)


class Elimination:
    """Solves with the rows and columns of `matrix` that a mask selects.

    It keeps the work on each block for as long as that block's mask stays the same. The corner
    may be changed between solutions, by replacing `matrix`.
    """

    def __init__(self, matrix: Arrowhead) -> None:
        self.matrix = matrix
        self._loose = np.zeros(matrix.own.shape, bool)
        self._whiten = np.zeros_like(matrix.blocks)  # L⁻¹ of each block's Cholesky factor L.
        self._whitened = np.zeros_like(matrix.border)  # L⁻¹ B.
        self._explained = np.zeros_like(matrix.corner)  # Bᵀ D⁻¹ B.

    def solve(self, loose: Bool[Array, " p"], right: Float[Array, " p"]) -> Float[Array, " p"]:
        """x with (H x)[loose] = right[loose], and zero elsewhere."""
        matrix = self.matrix
        self._eliminate(np.append(loose, False)[matrix.own])
        own = (self._whiten @ np.append(right, 0.0)[matrix.own, None])[..., 0]
        whitened = self._whitened.reshape(own.size, len(matrix.shared))
        shared, kept = np.zeros(len(matrix.shared)), np.flatnonzero(loose[matrix.shared])
        if len(kept):
            complement = (matrix.corner - self._explained).take(kept, 0).take(kept, 1)
            factor = cholesky(complement, matrix.corner.diagonal()[kept])
            rest = right[matrix.shared] - own.ravel() @ whitened
            shared[kept] = lapack.dpotrs(factor, rest[kept], lower=True)[0]
        own = own - (whitened @ shared).reshape(own.shape)
        return matrix.joined(shared, (own[:, None] @ self._whiten)[:, 0])

    def _eliminate(self, loose: np.ndarray) -> None:
        for index in np.flatnonzero((loose != self._loose).any(axis=1)).tolist():
            kept, whiten = np.flatnonzero(loose[index]), self._whiten[index]
            whiten[:] = 0
            if len(kept):
                block = self.matrix.blocks[index].take(kept, 0).take(kept, 1)
                factor = cholesky(block, block.diagonal())
                whiten[kept[:, None], kept] = lapack.dtrtri(factor, lower=True)[0]
            span = self.matrix.spans[index]
            before = self._whitened[index, self._loose[index], span]
            self._whitened[index, :, span] = whiten @ self.matrix.border[index, :, span]
            after = self._whitened[index, kept, span]
            self._explained[span, span] += np.vstack([after, before]).T @ np.vstack(
                [after, -before]
            )
        self._loose = loose
