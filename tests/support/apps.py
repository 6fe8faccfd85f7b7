"""Two real applications, each started once for a test worker, behind a TLS site of the lab.

    pytest_plugins = ["tests.support.apps"]

    def test_a_page_can_be_edited(proxy, browser, dokuwiki):
        page = proxy.task(origins=[dokuwiki.origin]).page(browser)
        dokuwiki.log_in(page)                     # or log_in(page, password=placeholder)
        dokuwiki.edit(page, "notes", "Some text")
        assert dokuwiki.stored("notes") == "Some text" and dokuwiki.site.saw("Some+text")

Both have .origin, .url(path), .user, .password, .site (the lab's record of what arrived), and the steps
.log_in, .search, .edit, .upload and .comment, which take a Playwright page. A step that ends in a page load
returns that response, refused or not. .tour(page) takes every step and checks that each worked.
What a test writes stays for later tests, so use names and text of your own.
"""

import pytest

from tests.support.dokuwiki import DokuWiki
from tests.support.gitea import Gitea


@pytest.fixture(scope="session")
def dokuwiki(lab, tmp_path_factory):
    return DokuWiki(lab, tmp_path_factory.mktemp("dokuwiki"))


@pytest.fixture(scope="session")
def gitea(lab):
    return Gitea(lab)
