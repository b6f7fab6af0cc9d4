from playwright.sync_api import expect


class Browser:
    """What a user does, in the words on the screen."""

    def __init__(self, chromium, address):
        self.page, self.errors = chromium.new_context(viewport={"width": 1366, "height": 768}).new_page(), []
        self.page.set_default_timeout(60_000)
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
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
        expect(self.see(f"[data-view={name.lower()}] > *").first).to_be_visible()

    def fill(self, label, value):
        field = self.page.get_by_label(label, exact=True).locator("visible=true")
        field.fill(str(value))
        field.blur()

    def upload(self, files, zone=".zone.main"):
        self.see(zone).locator("input[type=file]:not([webkitdirectory])").set_input_files(files)

    def upload_folder(self, folder):
        self.see(".zone.main").locator("input[webkitdirectory]").set_input_files(folder)

    def download(self, target):
        with self.page.expect_download() as started:
            target.click()
        return started.value

    def start(self, preset):
        self.press("Next: Train →")
        self.see(".preset", preset).click()
        expect(self.see(".preset.on")).to_contain_text(preset)
        self.press("Start")
        expect(self.see("#status")).to_be_visible()
