"""Keeps a model's table of embeddings in RAM. It is 0.8 GB of an 8B model, and a step reads only a few rows."""

from typing import Any

from torch import Tensor, nn


class _TableInRam(nn.Embedding):
    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids.cpu(), self.weight).to(ids.device)


def keep_table_in_ram(model: Any) -> None:
    """Unless it is also the head, which needs all of it on the card, or does more than look rows up."""
    table = model.get_input_embeddings()
    if type(table) is not nn.Embedding or table.weight is model.get_output_embeddings().weight:
        return
    rows = table.weight.data.cpu()
    del table.weight  # as a parameter it would be the model's first, by which transformers tells the device
    table.__class__ = _TableInRam
    vars(table)["weight"] = rows
