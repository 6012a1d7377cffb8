"""A race's result. Reading it needs no model."""

from pydantic import BaseModel

START_KEPT = "Training did not beat the untrained start on held-out rows, so the start is kept."


class Standing(BaseModel, frozen=True):
    """One entrant, at the last round that it ran. A race's list has the winner first."""

    source: str | None  # None for the fresh prompt.
    steps: int
    loss: float | None  # On the validation rows. None if it diverged.
    # How surely those rows show that the winner's loss was lower at that round, from 0 to 1.
    winner_ahead: float | None
