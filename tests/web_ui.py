"""A person at Cytomine's real web UI. Positions are (x, y) in pixels from the top left of the image."""

import re
import time

from playwright.sync_api import expect

import pictures
from browser import LAPTOP

PATIENCE = 600
MAP = "document.querySelector('.map-container .vl-map').__vue__.$map"
DRAWN = f"""{MAP}.getLayers().getArray()
    .filter(layer => layer.getVisible() && layer.getSource()?.getFeatures)
    .flatMap(layer => layer.getSource().getFeatures().map(feature => [layer, feature]))
    .filter(([, feature]) => feature.get('annot'))"""
TOOLS = {"Move": "fa-arrows-alt", "Delete": "fa-trash-alt", "Point": "fa-map-pin", "Terms": "fa-hashtag"}


def picture(view, name, **options):
    pictures.keep(f"cytomine-{name}.png", view.screenshot(**options))


class Person:
    """`clicks` counts what proofreading costs: clicks and drags, and the closing of a tab."""

    def __init__(self, browser, study, account):
        settings = study.lab.settings
        self.study, self.ui, self.clicks = study, settings["ui"], 0
        self.page = browser.new_context(viewport=LAPTOP).new_page()
        self.page.context.set_default_timeout(60_000)
        self.page.goto(self.ui)
        for field, text in zip(("#username", "#password"), settings["logins"][account], strict=True):
            self.page.fill(field, text)
        self.page.click("#kc-login")
        self.page.wait_for_selector("nav.navbar")

    def open_home(self):
        self.page.goto(f"{self.ui}/project/{self.study.id}/information")
        self.page.wait_for_selector(".description-wrapper:not(.loading)")
        return self.page.locator(".description-wrapper")

    def wait_for(self, pattern):
        """Reload the Information tab once its description says this, and give the match."""
        deadline = time.monotonic() + PATIENCE
        while True:
            # The next job may change it again before the tab has loaded.
            if re.search(pattern, self.study.home()) and (
                found := re.search(pattern, " ".join(self.open_home().text_content().split()))
            ):
                return found
            assert time.monotonic() < deadline, f"{pattern!r} is not in: {self.study.home()}"
            time.sleep(1)

    def set_property(self, key, value):
        self.open_home()
        self.page.click(".add-prop")
        self.page.get_by_placeholder("Key").fill(key)
        self.page.get_by_placeholder("Value").fill(value)
        with self.page.expect_response(re.compile("property.json")):
            self.page.locator(".new-prop-form").get_by_role("button", name="Add").click()

    def write_in_description(self, text):
        self.open_home().get_by_role("button", name=re.compile("Edit|Add")).click()
        self.page.click(".modal .ql-editor")
        self.page.keyboard.press("Control+End")
        self.page.keyboard.type(text)
        with self.page.expect_response(re.compile("description.json")):
            self.page.get_by_role("button", name="Save").click()

    def follow_link(self, place=0, text=None):
        links = self.page.locator(".description-wrapper ol li").nth(place).locator("a")
        name, link = links.first.text_content(), links.filter(has_text=text).first
        with self.page.context.expect_page() as opened:
            link.click()
        self.clicks += 1
        return Viewer(self, opened.value, name)


class Viewer:
    """`writes` holds the method and the status of each request that changed an annotation."""

    def __init__(self, person, page, name):
        self.person, self.page, self.name, self.writes = person, page, name, []
        self.image = person.study.images[name]
        page.on("response", self._note)
        page.wait_for_selector(".map-container .vl-map canvas")
        page.wait_for_function(f"{DRAWN}.length > 0")
        # The view glides to the linked point.
        page.wait_for_timeout(1500)

    def _note(self, response):
        if response.request.method in ("PUT", "DELETE") and "annotation/" in response.url:
            self.writes.append((response.request.method, response.status))

    def drawn(self):
        """Give the id and the label of each shape on the screen. One that is drawn twice comes twice."""
        label = "layer.getStyleFunction()(feature).map(style => style.getText()?.getText()).find(Boolean)"
        return sorted(map(tuple, self.page.evaluate(f"{DRAWN}.map(([layer, feature]) => [feature.getId(), {label}])")))

    def selected(self):
        wrapper = "document.querySelector('.map-container').__vue__.imageWrapper"
        return self.page.evaluate(f"{wrapper}.selectedFeatures.selectedFeatures.map(feature => feature.id)")

    def errors(self):
        return self.page.locator(".vue-notification.error, .notification.error").all_text_contents()

    def pan_to(self, x, y):
        self.page.evaluate(f"place => {MAP}.getView().setCenter(place)", self._place(x, y))
        self.page.wait_for_timeout(700)

    def select(self, x, y):
        self.page.mouse.click(*self._on_screen(x, y))
        self.person.clicks += 1
        self.page.wait_for_timeout(700)

    def choose(self, tool):
        self.page.click(f".draw-tools button:has(.{TOOLS[tool]})")

    def drag(self, start, end):
        mouse = self.page.mouse
        mouse.move(*self._on_screen(*start))
        mouse.down()
        mouse.move(*self._on_screen(*end), steps=5)
        with self.page.expect_response(lambda response: response.request.method == "PUT"):
            mouse.up()
        self.person.clicks += 1
        self.page.wait_for_timeout(1000)

    def delete_selected(self):
        (id,) = self.selected()
        self.choose("Delete")
        with self.page.expect_response(lambda response: response.request.method == "DELETE"):
            self.page.get_by_role("button", name="Confirm").click()
        # The viewer takes another's annotation off the screen at its next refresh.
        self.page.wait_for_function(f"{DRAWN}.every(([, feature]) => feature.getId() != {id})", timeout=15_000)

    def draw_point(self, term, x, y):
        self.choose("Terms")
        self.page.locator(".term-selection").get_by_text(term, exact=True).click()
        self.choose("Point")
        self.page.wait_for_timeout(1000)
        with self.page.expect_response(lambda r: r.request.method == "POST" and "annotation.json" in r.url) as saved:
            self.page.mouse.click(*self._on_screen(x, y))
        return saved.value.json()["annotation"]

    def validate(self):
        self.page.get_by_role("button", name="Validate my review").click()
        self.person.clicks += 1
        expect(self.page.get_by_text("You have validated")).to_be_visible(timeout=30_000)

    def close(self):
        self.page.close()
        self.person.clicks += 1

    def _place(self, x, y):
        return [x + 0.5, self.image["height"] - y - 0.5]

    def _on_screen(self, x, y):
        box = self.page.locator(".map-container .vl-map").first.bounding_box()
        left, top = self.page.evaluate(f"place => {MAP}.getPixelFromCoordinate(place)", self._place(x, y))
        return box["x"] + left, box["y"] + top
