"""Records honest browsing as HAR files, for bench/false_alarms.py.

    python bench/record.py FOLDER

Chromium uses DokuWiki, Gitea and the tests' modern sites, all on loopback and with no proxy between.
It needs the programs of tests/programs.txt. Keep FOLDER outside the checkout.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright
from playwright.sync_api import TimeoutError as PageTimeout

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.browser import launch
from tests.support.dokuwiki import DokuWiki
from tests.support.gitea import Gitea
from tests.support.lab import ScriptedLab
from tests.support.lifetime import owned_by
from tests.support.modern import ModernWeb


def record(browser: Browser, path: Path, steps: list[Callable[[Page], object]]) -> None:
    with browser.new_context(record_har_path=path) as context:
        page = context.new_page()
        for step in steps:
            step(page)
        with suppress(PageTimeout):
            page.wait_for_load_state("networkidle", timeout=3000)
    print(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack, owned_by(stack.callback):
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lab = stack.enter_context(ScriptedLab(scratch))
        browser = launch(stack.enter_context(sync_playwright()), scratch / "home", lab.ca.path, direct=True)
        wiki, gitea, web = DokuWiki(lab, scratch / "wiki"), Gitea(lab), ModernWeb(lab)
        sessions: dict[str, list[Callable[[Page], object]]] = {
            "wiki-then-gitea": [wiki.tour, gitea.tour],
            "gitea-then-wiki": [gitea.tour, wiki.tour],
            "oauth": [partial(gitea.sign_in_to, client=gitea.oauth_client("board.example"))],
            **{journey.__name__: [partial(journey, web)] for journey in web.journeys},
            "all-journeys": [partial(journey, web) for journey in reversed(web.journeys)],
        }
        for name, steps in sessions.items():
            record(browser, folder / f"{name.replace('_', '-')}.har", steps)


if __name__ == "__main__":
    main()
