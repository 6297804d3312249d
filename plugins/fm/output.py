"""The next-code loss: over the whole vocabulary, or adaptive in two levels."""

import torch
from torch import Tensor, nn

from catchfm.plugins.fm.kernels.loss import Softmaxes, linear_cross_entropy


class OutputLayer(nn.Module):
    """With a `cluster_size` below the vocabulary's, this is an adaptive softmax (Grave et al., 2017).

    Tokens come most frequent first. The first cluster's tokens and one entry for each later cluster share a softmax,
    and each later cluster has its own. That is a true distribution, for about two clusters' work.
    """

    def __init__(self, vocabulary_size: int, width: int, cluster_size: int) -> None:
        super().__init__()
        self.cluster_size = cluster_size
        self.weight = nn.Parameter(torch.empty(vocabulary_size, width))
        later = (vocabulary_size - 1) // cluster_size
        self.clusters = nn.Parameter(torch.empty(later, width)) if later else None
        self.softmaxes = Softmaxes.eager()

    def forward(self, states: Tensor, targets: Tensor) -> Tensor:
        """The summed loss, from (tokens, width) and (tokens,)."""
        if self.clusters is None:
            return linear_cross_entropy(states, self.weight, targets, self.softmaxes)
        size = self.cluster_size
        first, later = self.weight.split([size, len(self.weight) - size])
        top_targets = torch.where(targets < size, targets, size + targets // size - 1)
        top_loss = linear_cross_entropy(states, torch.cat([first, self.clusters]), top_targets, self.softmaxes)
        return top_loss + linear_cross_entropy(states, later, targets - size, self.softmaxes, size)
