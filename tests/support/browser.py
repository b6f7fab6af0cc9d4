from playwright.sync_api import expect


class Browser:
    """What a user does, in the words on the screen."""

    def __init__(self, chromium, address):
        self.page, self.errors = chromium.new_context(viewport={"width": 1366, "height": 768}).new_page(), []
        self.page.set_default_timeout(60_000)
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        self.page.on("response", lambda answer: answer.status == 500 and self.errors.append(answer.url))
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.requested = []
        self.page.on("request", lambda request: self.requested.append(request.url))
        self.page.goto(address)

    def sign_in(self, name, password):
        self.page.get_by_label("username").fill(name)
        self.page.get_by_label("password").fill(password)
        self.press("Login")

    def see(self, selector, text=None):
        return self.page.locator(selector, has_text=text).locator("visible=true")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).first.click()

    def tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        expect(self.see(f"[data-view^={name.lower()}] > *").first).to_be_visible()

    def field(self, label):
        """A setting's description is part of its label, so it is found by its title."""
        titled = self.page.locator(f'.field:has([data-testid=block-info]:text-is("{label}"))').locator(
            "input, textarea"
        )
        return self.page.get_by_label(label, exact=True).or_(titled).locator("visible=true").first

    def ready(self):
        """Waits until the tab's components are those of what it shows."""
        expect(self.see(".needs-form").first).to_have_css("opacity", "1")

    def fill(self, label, value):
        (field := self.field(label)).click()
        field.fill(str(value))
        field.blur()

    def choose(self, label, option):
        self.field(label).click()
        self.page.get_by_role("option", name=option).click()

    def pad_ready(self, editor="#pad"):
        """Its picture is on the canvas once it has been fitted to it."""
        expect(self.see(editor).get_by_role("button", name="Brush", exact=True)).to_be_visible()
        self.page.wait_for_timeout(1500)
        # On a busy machine the editor needs frames, which a fixed time does not promise.
        self.page.evaluate("async () => { for (let n = 0; n < 20; n++) await new Promise(requestAnimationFrame); }")

    def stroke(self, editor, *points):
        """Each point is given as shares of the canvas's width and height."""
        box = self.see(f"{editor} canvas").first.bounding_box()
        first, *rest = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in points]
        self.page.mouse.move(*first)
        self.page.mouse.down()
        for point in rest:
            self.page.mouse.move(*point)
        self.page.mouse.up()

    def saved(self, name="Save the result"):
        return self.download(self.page.get_by_role("link", name=name, exact=True).first)

    def upload(self, files, zone=".zone.main"):
        self.see(zone).locator("input[type=file]:not([webkitdirectory])").set_input_files(files)

    def upload_folder(self, folder, zone=".zone.main"):
        self.see(zone).locator("input[webkitdirectory]").set_input_files(folder)

    def download(self, target):
        with self.page.expect_download() as started:
            target.click()
        return started.value

    def start(self, preset):
        self.press("Next: Train →")
        self.see(".preset", preset).click()
        expect(self.see(".preset.on")).to_contain_text(preset)
        self.ready()
        self.press("Start")
        expect(self.see("#status")).to_be_visible()

    def start_own(self, name):
        """A saved preset comes after the one that it was made from, and is told from it by its name."""
        self.press("Next: Train →")
        self.see(".preset", name).last.click()
        expect(self.see(".preset.on code")).to_have_text(name)
        self.ready()
        self.press("Start")
