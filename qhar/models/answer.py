"""The detailed prediction for one clip."""

from dataclasses import dataclass, field

from qhar.data import Label

MEASUREMENT_NOISE_REASON = "measurement noise"


@dataclass(frozen=True)
class Answer:
    """A predicted label, or the reason why the prediction was rejected, with the evidence for it.

    Attributes:
        label: The predicted label, or None if the prediction was rejected.
        reason: Why it was rejected, such as "unknown activity"; None if it was not.
        best: The top-1 label, which is set even if the prediction was rejected.
        probabilities: The calibrated probability of each known label, given that the clip shows one of them.
        familiarity: The in-distribution score of open-set recognition: about 0 for a typical clip of a known
            class, and lower for an outlier. None if the clip cannot be compared with the training clips.
        nearest: The names of the three most similar training clips, with their cosine similarities.
        people: The number of people tracked in the clip's video, or present in its skeleton.
    """

    label: Label | None
    reason: str | None
    best: Label
    probabilities: dict[Label, float]
    familiarity: float | None = None
    nearest: dict[str, float] = field(default_factory=dict)
    people: int = 0
