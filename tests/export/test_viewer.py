import os
import re
import shutil

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from amodal_recon import api
from filming import walk, write_folder
from waiting import until


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("REQUIRE_ALL") else pytest.skip)("needs Debian's chromium")
    with sync_playwright() as driver:
        words = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        yield driver.chromium.launch(executable_path=path, args=words)


class Page:
    def __init__(self, browser, folder):
        self.viewer, self.page = api.view(folder, 18080), browser.new_page()
        self.page.set_viewport_size({"width": 640, "height": 400})
        self.urls = []
        self.page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), self._refuse)

    def _refuse(self, route):
        self.urls.append(route.request.url)
        route.abort()

    def __enter__(self):
        assert self.viewer.url.startswith("http://127.0.0.1:")
        self.page.goto(self.viewer.url)
        return self

    def __exit__(self, *_):
        self.page.close()
        self.viewer.stop()
        assert not self.urls

    def picture(self):
        """Below the panels."""
        return cv2.imdecode(np.frombuffer(self.page.screenshot(), np.uint8), 1)[180:].astype(int)

    def covered(self):
        return np.mean(np.ptp(self.picture(), axis=2) > 12)

    def switch(self, label):
        self.page.get_by_label(label, exact=True).click()


def test_a_moving_scene_and_a_map_show_in_a_browser(browser, tmp_path):
    run = write_folder(tmp_path / "run", [frame for frame, _ in walk(9)[1][::2]])
    settings = api.VideoSettings(priors="classical", steps_a_frame=1, paths="none", splats=4000)
    api.scene4d(run, tmp_path / "scene", settings)
    with Page(browser, tmp_path / "scene") as page:
        until(lambda: page.covered() > 0.2)
        first = page.picture()
        page.page.get_by_role("slider").press("End")
        until(lambda: page.covered() > 0.2 and np.mean(np.abs(page.picture() - first) > 30) > 0.005)
        page.switch("splats")
        until(lambda: page.covered() < 0.05)

    near = api.Settings(max_range=3, completer="none", voxel_size=0.1)
    api.replay(run, tmp_path / "map", near, scene=tmp_path / "scene")
    with Page(browser, tmp_path / "map") as page:

        def green():
            blue, green, red = page.picture().T
            return np.mean((green > red + 30) & (blue > red + 15))

        until(lambda: green() > 0.01)
        with pytest.raises(InvalidStatus, match="403"):
            connect(page.viewer.url.replace("http", "ws"), origin="https://example.com", proxy=None)
        page.switch("fitted")
        until(lambda: green() < 0.002)
