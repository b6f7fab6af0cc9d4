"""A kept detection dataset, driven as the box editor drives it."""

from studio.data.objects.inspect import inspect_objects
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from tests.support.labelled import put


def box(label, *corners, **more):
    return {"label": label, "box": list(corners), **more}


def boxes(instances):
    return [(one.label, *one.box) for one in instances]


class Labeller:
    def __init__(self, studio, folder, files):
        """The files are a number of bare photos, called 1.png and so on, or what `put` takes."""
        self.datasets, self.folder = studio.datasets, folder
        files = {f"{n + 1}.png": None for n in range(files)} if isinstance(files, int) else files
        self.dataset = self.datasets.create("parts", "detect", self.uploads(files))

    def uploads(self, files):
        return [(name, put(self.folder, {name: content}) / name) for name, content in files.items()]

    def drop(self, files):
        self.datasets.add(self.dataset, self.uploads(files))

    def edit(self, key, **change):
        return self.datasets.edit(self.dataset, {"op": "boxes", "key": key, **change})

    def classes(self, **change):
        self.datasets.edit(self.dataset, {"op": "classes", **change})

    def report(self):
        recipe = get_recipe("detect")
        report = self.datasets.report(self.dataset, recipe, recipe.settings(), Progress())
        assert report.discrepancies() == []
        return report

    def afresh(self, held_out=None):
        """With nothing kept from an earlier inspection."""
        report = inspect_objects(self.dataset.source(), held_out, Progress())
        assert report.discrepancies() == []
        return report

    def photo(self, key):
        return next(photo for photo in self.report().entries if photo.key == key)

    def finding(self, kind):
        return next(finding for finding in self.report().findings if finding.kind == kind)
