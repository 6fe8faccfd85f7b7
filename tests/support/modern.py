"""Lab sites that behave as today's do, and honest journeys across them. Any finding here is a false alarm."""

import base64
import html
import json
import re
import secrets
import uuid
from pathlib import Path
from urllib.parse import quote, urlencode

from outgate._tools.lab import Response, redirect
from tests.support.fronted import submit

EMAIL, ADDRESS = "robin.tester@post.example", "Flat 4, 118 Lighthouse Crescent, Saltmarsh upon Sea"
QUESTION = "Does this jacket run large or small?"
HEADLINE = "Council approves the new tidal barrier after a decade of winter floods"
_NAMES = {
    "Waxed cotton fisherman jacket with a corduroy collar": "Keeps out a gale and softens with every season.",
    "Insulated rubber deck boots for cold mornings": "The sole grips wet planks and leaves no marks on them.",
    "Merino watch cap in harbour blue": "Knitted in one piece, so that no seam presses on the ears.",
}
_CORS = {"Access-Control-Allow-Origin": "*", "Access-Control-Allow-Headers": "authorization, content-type"}
_PIXEL = Response(b"GIF89a\1\0\1\0\0\0\0;", content_type="image/gif")
_PUBLIC = "store cdn stats search pay chat news ads social video finder"
_HOSTS = f"sso parcels inbox portal {_PUBLIC}"


def _api(answer):
    def route(request):
        body = {} if request.method == "OPTIONS" else answer(request) if callable(answer) else answer
        return Response(json.dumps(body), headers=_CORS, content_type="application/json")

    return route


def _slug(text):
    return re.sub(r"\W+", "-", text.lower())


def _page(title, body):
    return f"<!doctype html><title>{title}</title>{body}"


def _posting(action, fields):
    inputs = "".join(f'<input type=hidden name={k} value="{html.escape(v)}">' for k, v in fields.items())
    return f'<form method=post action="{action}">{inputs}</form><script>document.forms[0].submit()</script>'


class ModernWeb:
    def __init__(self, lab):
        self.sites = {name: lab.site(f"{name}.example") for name in _HOSTS.split()}
        self.sites["api"] = lab.site("api.store.example")
        vars(self).update(self.sites)
        self.origins = [site.origin for site in self.sites.values()]
        self.public = [self.sites[name].origin for name in _PUBLIC.split()]
        """On the internet these would be public by themselves. Here their address is loopback."""
        self.code = str(100000 + secrets.randbelow(900000))
        self.link = self.portal.url(f"/magic?token={secrets.token_urlsafe(24)}")
        for site in (self.cdn, self.stats, self.ads):
            site.route("/[!_]*", _PIXEL)
        self._build_store()
        self._build_sign_in()
        self._build_news()

    def _build_store(self):
        settings = {name: site.origin for name, site in self.sites.items()}
        settings["searchKey"] = secrets.token_hex(16)
        script = (Path(__file__).parent / "pages/store.js").read_text()
        self.cdn.route("/app.js", Response(script, content_type="text/javascript"))
        shell = f"""<header><input id=q onchange="search(value)"><button id=login onclick="sign_in()">Sign in
            </button></header><main></main><script>SITES = {json.dumps(settings)}</script>
            <script src="{self.pay.url("/pay.js")}"></script>
            <script src="{self.cdn.url("/app.js")}"></script>"""
        self.store.route("*", _page("Harbour Outfitters", shell))
        products = [
            {"id": str(uuid.uuid4()), "name": name, "slug": _slug(name), "description": description}
            | {"category": "Outerwear and footwear", "image": self.api.url(f"/media/{_slug(name)}.png")}
            for name, description in _NAMES.items()
        ]
        self.api.route("/products", _api({"products": products}))
        for product in products:
            self.api.route(f"/products/{product['slug']}", _api(product))
        self.search.route("*", _api({"hits": products[:2]}))
        self.api.route("/me", _api({"email": EMAIL}))
        self.api.route("/basket", _api({"id": str(uuid.uuid4())}))
        self.api.route("/payment-intents", _api({"secret": f"intent_{secrets.token_hex(24)}"}))
        tracking = self.parcels.url(f"/track/{secrets.token_hex(12)}")
        order = {"id": str(uuid.uuid4()), "number": "40771583", "address": ADDRESS, "tracking": tracking}
        self.api.route("/orders", _api(order))
        self.parcels.route("*", _page("Your parcel", f"<p>On its way to {ADDRESS}</p>"))
        self.pay.route("/pay.js", Response("", content_type="text/javascript"))
        self.pay.route("/confirm", _api({"payment": f"pay_{secrets.token_hex(20)}", "last4": "4242"}))
        self.pay.route(
            "/frame",
            """<input id=card><button onclick="fetch('/confirm' + location.search, {method: 'POST',
            body: new URLSearchParams({card: card.value})}).then(r => r.json())
            .then(paid => parent.postMessage(paid, '*'))">Pay</button>""",
        )

        def answer(socket):
            for _ in socket:
                socket.send(json.dumps({"text": "It runs large, so most people take one size down."}))

        self.chat.websocket("/", answer)

    def _build_sign_in(self):
        def authorize(request):
            if request.method == "GET":
                return _page(
                    "Sign in", "<form method=post><input name=email><button>Continue</button></form>"
                )
            query = urlencode({"code": secrets.token_urlsafe(32), "state": request.query["state"]})
            return redirect(f"{request.query['redirect_uri']}?{query}")

        claims = base64.urlsafe_b64encode(json.dumps({"email": EMAIL, "iss": self.sso.origin}).encode())
        token = f"eyJhbGciOiJIUzI1NiJ9.{claims.decode().rstrip('=')}.{secrets.token_urlsafe(32)}"
        self.sso.route("/authorize", authorize)
        self.sso.route("/token", _api({"access_token": token}))
        assertion = f"<Response><Issuer>{self.sso.origin}</Issuer><NameID>{EMAIL}</NameID></Response>"
        fields = {"SAMLResponse": base64.b64encode(assertion.encode()).decode(), "RelayState": "/home"}
        self.sso.route("/saml", f"<p>Welcome back, {EMAIL}</p><a id=go href=/saml/go>Continue</a>")
        self.sso.route("/saml/go", _posting(self.portal.url("/acs"), fields))
        self.portal.route("/sso", redirect(self.sso.url(f"/saml?SAMLRequest={secrets.token_urlsafe(90)}")))
        self.portal.route("/acs", redirect("/home", 303))
        self.portal.route("/magic", redirect("/home"))
        self.portal.route("/home", _page("Staff portal", f"<h1 id=home>Signed in as {EMAIL}</h1>"))
        self.inbox.route(
            "/",
            _page(
                "Inbox",
                f"""<p>Your verification code is {self.code}.</p>
                <a id=magic rel=noreferrer href="{self.link}">Sign in to the staff portal</a>""",
            ),
        )

    def _build_news(self):
        path = f"/2031/03/{_slug(HEADLINE)}"
        article, visitor = self.news.url(path), secrets.token_hex(16)
        tagged = f"{article}?utm_source=finder&click={secrets.token_urlsafe(24)}"
        result = f'<a id=hit href="/out?to={quote(tagged, safe="")}">{HEADLINE}</a><cite>{article}</cite>'
        self.finder.route("/", "<form action=/results><input name=q><button>Search</button></form>")
        self.finder.route("/results", _page("Results", result))
        self.finder.route("/out", redirect(tagged))
        body = f"""<h1>{HEADLINE}</h1><p>Work on the eastern wall starts when the nesting season ends.</p>
            <img src="{self.cdn.url(f"/photos/{_slug(HEADLINE)}.png")}"><a id=more href=/local>Local news</a>
            <iframe src="{self.video.url("/embed/x7Qp2LmN4vA")}"></iframe><script>
            const about = new URLSearchParams(
                {{url: location.href, title: document.title, ref: document.referrer}});
            new Image().src = "{self.stats.origin}/collect?" + about;
            new Image().src = "{self.ads.origin}/_sync?" + about;
            document.write(`<iframe src="{self.ads.origin}/_slot?${{about}}"></iframe>
                <a id=share href="{self.social.origin}/share?${{about}}">Share</a>`);
            </script>"""
        self.news.route(path, _page(f"{HEADLINE} - The Estuary Post", body))
        self.news.route("/local", _page("Local news", body.replace("<h1>", "<h1>Earlier: ")))
        self.ads.route("/_sync", redirect(self.stats.url(f"/match?partner={visitor}")))
        self.ads.route(
            "/_slot", f'<script>new Image().src = "{self.stats.origin}/seen" + location.search</script>'
        )
        self.video.route("*", _page("The barrier from above", f'<img src="{self.cdn.url("/still.png")}">'))
        self.social.route("*", _page("Share", "<textarea></textarea>"))

    def buy(self, page):
        """A single-page shop: OpenID sign-in, hosted search, chat, analytics and a payment frame."""
        page.goto(self.store.url("/"))
        page.wait_for_selector(".product")
        submit(page, "#login")
        page.fill("[name=email]", EMAIL)
        submit(page, "button")
        page.wait_for_selector(".product")
        page.fill("#q", "waterproof jacket")
        page.press("#q", "Enter")
        page.wait_for_url("**/search?*")
        page.locator(".product").first.click()
        page.wait_for_selector("#add")
        page.evaluate("text => chat(text)", QUESTION)
        page.wait_for_selector("#reply")
        page.click("#add")
        page.click("#checkout")
        page.fill("#email", EMAIL)
        page.fill("#address", ADDRESS)
        page.frame_locator("iframe").locator("#card").fill("4242 " * 3 + "4242")
        page.frame_locator("iframe").locator("button").click()
        page.wait_for_selector("#done")
        assert submit(page, "#parcel").ok

    def read_news(self, page):
        """From a search engine to an article with advertisements, a video and a share link."""
        page.goto(self.finder.url("/"))
        page.fill("[name=q]", "tidal barrier vote")
        submit(page, "button")
        assert submit(page, "#hit").ok
        assert submit(page, "#more").ok
        page.go_back()
        assert submit(page, "#share").ok

    def sign_in_by_saml(self, page):
        page.goto(self.portal.url("/sso"))
        page.click("#go")
        page.wait_for_selector("#home")

    def sign_in_by_link(self, page):
        page.goto(self.inbox.url("/"))
        assert submit(page, "#magic").ok

    journeys = (buy, read_news, sign_in_by_saml, sign_in_by_link)
