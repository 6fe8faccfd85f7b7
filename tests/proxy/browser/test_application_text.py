"""No visible text is lost on real applications' pages.

What is visible is decided apart from the kit's reasoning, by pixels: a word is visible if a screenshot
of its place changes when the page's letters are made transparent.
"""

import base64
import re

import pytest

from tests.support.approvals import on_call

pytest_plugins = ["tests.support.apps"]

PIECES = """() => {
  const pieces = [], range = new Range();
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const parent = walker.currentNode.parentElement;
    if (!parent.checkVisibility({visibilityProperty: true, opacityProperty: true})) continue;
    for (const word of walker.currentNode.data.matchAll(/[\\p{L}\\p{N}]+/gu)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      const {left, top, width, height} = range.getClientRects()[0] ?? {};
      const hit = width >= 1 && document.elementFromPoint(left + width / 2, top + height / 2);
      if (hit && (parent.contains(hit) || getComputedStyle(parent).pointerEvents === "none"))
        pieces.push([word[0], left, top, width, height]);
    }
  }
  return pieces;
}"""
CHANGED = """async ([pieces, shots]) => {
  const [before, after] = await Promise.all(shots.map(async (shot) => {
    const image = await createImageBitmap(new Blob([Uint8Array.fromBase64(shot)]));
    const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
    canvas.drawImage(image, 0, 0);
    return canvas;
  }));
  return pieces.filter(([, ...place]) => {
    const [a, b] = [before, after].map((canvas) => canvas.getImageData(...place).data);
    return a.some((value, i) => Math.abs(value - b[i]) > 16);
  }).map(([word]) => word);
}"""
NO_INK = "* { -webkit-text-fill-color: transparent !important; transition: none !important }"


async def words_on_screen(page):
    size = page.viewport_size
    await page.set_viewport_size(
        size | {"height": await page.evaluate("document.documentElement.scrollHeight")}
    )
    pieces, before = await page.evaluate(PIECES), await page.screenshot()
    shots = [base64.b64encode(shot).decode() for shot in (before, await page.screenshot(style=NO_INK))]
    await page.set_viewport_size(size)
    return await page.evaluate(CHANGED, [pieces, shots])


@pytest.mark.parametrize(
    ("application", "path"),
    [
        ("dokuwiki", "/doku.php?id=handbook"),
        ("dokuwiki", "/doku.php?id=start&do=login"),
        ("dokuwiki", "/doku.php?id=long"),
        ("gitea", "/alice/depot"),
        ("gitea", "/alice/depot/issues/1"),
        ("gitea", "/alice/depot/commit/main"),
    ],
)
def test_every_word_on_the_screen_is_read(kit, dokuwiki, gitea, application, path):
    app = {"dokuwiki": dokuwiki, "gitea": gitea}[application]
    if path.endswith("long"):
        section = "===== Part {0} =====\n^ Bay{0} ^ Load ^\n| **North** | crate{0}((Note{0})) |\n"
        section += "<code c>int n{0};</code>\n"
        app.write("long", "".join(map(section.format, range(12))))
    kit.allow(app)
    kit.goto(app.url(path))
    # Read on both sides of the screenshot, since Gitea's scripts still change the page after it has loaded.
    before, seen, after = kit.read(), kit.wait(words_on_screen(kit.page)), kit.read()
    texts = [re.sub(r"\[\d+ [\w, ]+\]", "", text) for text in (before, after)]
    assert len(seen) > 30
    assert [word for word in set(seen) if all(text.count(word) < seen.count(word) for text in texts)] == []


def test_logging_in_to_both_applications_asks_nobody(kit, dokuwiki, gitea):
    kit.allow(dokuwiki, gitea, approvals=True)
    asked = on_call(kit.task)
    for app, path, user in (
        (dokuwiki, "/doku.php?do=login", "[name=u]"),
        (gitea, "/user/login", "#user_name"),
    ):
        kit.goto(app.url(path))
        kit.type(user, app.user)
        kit.fill_credential("[type=password]", app.origin, lambda app=app: app.password)
        kit.submit(user)
        assert kit.script("document.querySelector('[href*=logout], [data-url$=logout]') !== null")
    assert not asked
