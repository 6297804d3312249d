"""The two networks that read the visit encoder's states: one for all the outcomes, and one for a task."""

from torch import Tensor, nn

from catchfm.training.hazards import Futures, HazardHead
from catchfm.training.timelines import Timelines
from catchfm.training.visit_encoder import VisitEncoder


class _Reader(nn.Module):
    def __init__(self, encoder: VisitEncoder, codes: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.cooccurrence = nn.Embedding(codes, encoder.visit.in_features)
        nn.init.zeros_(self.cooccurrence.weight)

    def states(self, inputs: Timelines) -> Tensor:
        return self.encoder(inputs, self.cooccurrence.weight, inputs.codes)


class OutcomeNetwork(_Reader):
    def __init__(self, encoder: VisitEncoder, codes: int, hazards: HazardHead, records: int) -> None:
        super().__init__(encoder, codes)
        self.hazards = hazards
        self.records = records

    def forward(self, inputs: Timelines, futures: Futures) -> Tensor:
        return self.hazards.summed_loss(self.states(inputs), futures) + self.encoder.penalty(inputs, self.records)


class RiskNetwork(_Reader):
    def __init__(self, encoder: VisitEncoder, codes: int, score: nn.Linear) -> None:
        super().__init__(encoder, codes)
        self.score = score

    def forward(self, inputs: Timelines) -> Tensor:
        return self.score(self.states(inputs))[:, 0]
