"""A small shop on a lab site. Its basket is on the server, so the request that orders names no item."""

import gzip
import secrets

from outgate._tools.lab import Response, redirect

PRICES = {"Kettle": 129, "Grinder": 49}


class Checkout:
    def __init__(self, site):
        self.site, self.url, self.origin = site, site.url, site.origin
        self.basket, self.orders = [], []
        for path, handler in {
            "/login": self._login,
            "/catalogue": self._catalogue,
            "/basket/add": self._add,
            "/checkout/address": self._address,
            "/checkout/preview": self._preview,
        }.items():
            site.route(path, handler)

    def _login(self, request):
        fields = "<input name=user><input type=password name=password>"
        return redirect("/catalogue") if request.method == "POST" else _page(_form("", fields, "Log in"))

    def _catalogue(self, request):
        def row(name):
            item = f"<input type=hidden name=item value={name}>"
            return f"<li id={name}>{name}{_form('/basket/add', item, 'Add to basket')}"

        return _page("".join(map(row, PRICES)))

    def _add(self, request):
        self.basket.append(request.form["item"])
        return redirect("/catalogue")

    def _address(self, request):
        form = _form("", "<input name=street><input name=postcode>", "Continue")
        return redirect("/checkout/preview") if request.method == "POST" else _page(form)

    def _preview(self, request):
        if request.method == "POST":
            self.orders.append(list(self.basket))
            return "Thank you"
        rows = "".join(f"<tr><td>{name}<td>£{PRICES[name]}.00" for name in self.basket)
        total = f"<tr><th>Order total<td>£{sum(map(PRICES.get, self.basket))}.00"
        form = _form("", "<input type=hidden name=action value=place_order>", "Place order")
        return _page(f"<h1>Your order</h1><table>{rows}{total}</table>{form}")


def _form(action, fields, label):
    token = f"<input type=hidden name=csrf_token value={secrets.token_hex(8)}>"
    return f'<form method=post action="{action}">{token}{fields}<button>{label}</button></form>'


def _page(html):
    body = gzip.compress(f"<!doctype html><link rel=icon href=data:,>{html}".encode())
    return Response(body, 200, [("Content-Type", "text/html; charset=utf-8"), ("Content-Encoding", "gzip")])
