"""A user's own detector in torchvision's convention, as the file that an export's card asks for."""

import torch


class BoxForEachClass(torch.nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.out, self.classes = torch.nn.Linear(3, 4 * classes), classes

    def forward(self, images, targets=None):
        shifts = self.out(torch.stack(images).mean((2, 3))).reshape(len(images), self.classes, 4)
        if self.training:
            return {"loss_place": shifts.square().mean()}
        labels = torch.arange(self.classes)
        usual = torch.tensor([5, 5, 25, 25]) + 25 * labels[:, None]
        return [{"boxes": usual + 9 * one, "scores": 0.8 ** (1 + labels), "labels": labels} for one in shifts]


def build(classes):
    return BoxForEachClass(classes)
