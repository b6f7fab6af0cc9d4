"""Works the box editor as a user does. Places are given in the photo's pixels."""

from playwright.sync_api import expect

_EDITOR = "document.querySelector('.box-editor').editor"


class Labeller:
    def __init__(self, user):
        self.user, self.page = user, user.page

    def read(self, expression):
        return self.page.evaluate(f"{_EDITOR}.{expression}")

    def opened(self, key=None, other_than=None):
        """Waits until a photo's picture is there, and gives its key."""
        which = (
            f'[data-loaded="{key}"]' if key else f'[data-loaded]:not([data-loaded=""], [data-loaded="{other_than}"])'
        )
        expect(self.user.see(f".box-editor{which}")).to_be_visible()
        return self.read("photo.key")

    def at(self, x, y):
        (canvas := self.user.see("[data-part=surface]")).scroll_into_view_if_needed()
        corner, (across, down) = canvas.bounding_box(), self.read(f"view.toStage([{x}, {y}])")
        return corner["x"] + across, corner["y"] + down

    def drag(self, left, top, right, bottom, release=True):
        start, end = self.at(left, top), self.at(right, bottom)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=2)
        if release:
            self.page.mouse.up()

    def click(self, x, y):
        self.page.mouse.click(*self.at(x, y))

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def name(self, name):
        self.user.see("#class-name").fill(name)
        self.keys("Enter")

    def saved(self, state="Saved"):
        expect(self.user.see(".saving")).to_have_text(state)

    def shows(self, facts):
        expect(self.user.see("[data-part=facts]")).to_contain_text(facts)

    def boxes(self, kind="boxes"):
        return sorted((one["label"], *map(round, one["box"])) for one in self.read(f"photo.{kind}"))
