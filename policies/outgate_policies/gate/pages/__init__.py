"""The forms that sites have served to a task, and the words around them.

The agent writes every byte of a request, but not the page that the site sent. So that page is the evidence
for what a request means.

markup.py   HTML → its text and its controls
forms.py    those → the little that is kept of each form
cookies.py  a page or a request → whose it is
served.py   a request → the kept form that it was made from
"""

from outgate_policies.gate.pages.cookies import session_of
from outgate_policies.gate.pages.forms import LARGEST_PAGE, Page, is_page, read_page
from outgate_policies.gate.pages.served import Seen, Served, with_page

__all__ = ["LARGEST_PAGE", "Page", "Seen", "Served", "is_page", "read_page", "session_of", "with_page"]
