"""Who may ask the site for what. These rules come before every route, so a new one is closed until a login."""

import secrets
from datetime import timedelta
from urllib.parse import urlsplit

from flask import Flask, Response, abort, g, make_response, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_wtf import CSRFProtect

from popmask.cli.service.review.logins import Logins, TooSoonError, mark_of
from popmask.flows.proxies import is_loopback

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_FILES = ("report", "held_file")


def protect(app: Flask, logins: Logins, url: str) -> None:
    """Add the rules, and the routes that log in and out. `url` is the site's address as its users see it."""
    address = urlsplit(url)
    is_secure = address.scheme == "https"
    # Cookies are not kept apart by port, so two services on one host need two names.
    cookie = f"{'__Host-' * is_secure}popmask-review-{address.port or address.scheme}"
    mark_cookie = f"{cookie}-browser"
    app.config.update(
        SECRET_KEY=secrets.token_bytes(),
        SESSION_COOKIE_NAME=cookie,
        SESSION_COOKIE_SECURE=is_secure,
        SESSION_COOKIE_SAMESITE="Lax",
        MAX_CONTENT_LENGTH=64 << 10,
        WTF_CSRF_TIME_LIMIT=None,  # a review may take longer than its default hour
        WTF_CSRF_SSL_STRICT=False,  # it fails behind a proxy that rewrites Host, and Origin is checked below
    )

    @app.before_request
    def require_own_origin() -> None:
        host = urlsplit(request.host_url).hostname
        if not (is_loopback(host) or host == address.hostname):  # a web page can make its own name resolve here
            abort(403, "To be reached by this name, the service needs it in --review-url.")
        if _is_foreign(url) and not _follows_a_link():
            abort(403, "A page of another site may not ask for this.")

    @app.before_request
    def require_login() -> ResponseReturnValue | None:
        g.reviewer = logins.name_of(session.get("login", ""))
        if g.reviewer or request.endpoint == "login":
            return None
        if request.method == "GET" and request.endpoint:
            # Made from one of the site's routes, so that a login never leads elsewhere.
            session["wanted"] = url_for(request.endpoint, **request.view_args or {})
        return redirect(url_for("login"), 303)

    CSRFProtect(app)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.route("/login", methods=["GET", "POST"])
    def login() -> ResponseReturnValue:
        if request.method != "POST":
            return redirect(url_for("runs"), 303) if g.reviewer else login_form()
        try:
            account = logins.check(request.form["name"], request.form["password"], request.cookies.get(mark_cookie, ""))
        except TooSoonError as error:
            problem = f"Too many wrong passwords for this name. Try again in {error.seconds} s."
            return login_form(problem), 429, {"Retry-After": str(error.seconds)}
        if account is None:
            return login_form("The name or the password is wrong."), 401
        response = make_response(redirect(session.get("wanted", url_for("runs")), 303))
        session.clear()
        session["login"] = logins.begin(account)
        response.set_cookie(
            mark_cookie, mark_of(account), timedelta(days=365), secure=is_secure, httponly=True, samesite="Strict"
        )
        return response

    def login_form(problem: str | None = None) -> str:
        return render_template("login.html", problem=problem, has_accounts=bool(logins.accounts.all()))

    @app.post("/logout")
    def logout() -> ResponseReturnValue:
        logins.end(g.reviewer)
        session.clear()
        return redirect(url_for("login"), 303)


def _is_foreign(url: str) -> bool:
    """Whether a page of another origin asks. SameSite cannot tell, since it ignores the port."""
    own = None, url, request.host_url.rstrip("/")
    asker = request.headers.get("Sec-Fetch-Site", "none")
    return asker not in ("none", "same-origin") or request.headers.get("Origin") not in own


def _follows_a_link() -> bool:
    """To a page, and not to a file, which would land among the reviewer's downloads unasked."""
    is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
    return is_navigation and request.endpoint not in _FILES
