import httpx
import pytest

from sched_supervisor.web.auth import Access

PATHS = ["/", "/jobs", "/runs/1", "/runs/1/output.txt", "/metrics", "/events", "/no-such-page", "/static"]


@pytest.fixture
def cookie(site):
    answer = site.stranger.get(site.link)
    site.stranger.cookies.clear()
    assert answer.status_code == 200
    return answer.headers["set-cookie"]


@pytest.mark.parametrize("path", PATHS)
def test_nothing_is_served_without_the_token(site, path):
    assert site.stranger.get(path).status_code == 401


def test_a_wrong_token_is_refused_however_it_comes(site):
    port = httpx.URL(site.address).port
    for token in "", "wrong", site.token[:-1], "é":
        assert site.stranger.get("/", params={"token": token}).status_code == 401
        for header in ("Authorization", f"Bearer {token}"), ("Cookie", f"sched_{port}={token}"):
            assert (
                site.stranger.get("/", headers=[(header[0], header[1].strip().encode())]).status_code == 401
            )


def test_the_link_sets_a_cookie_that_scripts_cannot_read_and_that_is_not_the_token(site, cookie):
    assert "HttpOnly" in cookie
    assert "SameSite=Lax" in cookie
    assert site.token not in cookie
    assert site.stranger.get("/jobs", headers={"Cookie": cookie.split(";")[0]}).status_code == 200


@pytest.mark.parametrize(
    "host", ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:80", "a@localhost"]
)
def test_a_foreign_host_header_is_refused_even_with_the_token(site, host):
    answer = site.http.get(site.link, headers={"Host": host})
    assert answer.status_code == 400
    assert "SCHED_WEB_HOSTS" in answer.text
    assert "set-cookie" not in answer.headers


@pytest.mark.parametrize(
    "host", ["localhost:9999", "LOCALHOST", "[::1]:80", "proxy.example", "other.example:8443"]
)
def test_loopback_and_listed_names_are_served(site, host):
    assert site.http.get("/workers", headers={"Host": host}).status_code == 200


def test_other_addresses_are_known_only_when_it_is_not_bound_to_loopback():
    private, public = (Access("token", address, 80, [address]) for address in ("127.0.0.1", "0.0.0.0"))
    assert not private.allows_host("192.0.2.7:80")
    assert public.allows_host("192.0.2.7:80")
    assert not public.allows_host("evil.example")
    assert not public.allows_host("")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {},
    ],
)
def test_a_change_with_the_cookie_must_come_from_our_own_page(site, cookie, headers):
    headers = headers | {"Cookie": cookie.split(";")[0]}
    assert site.stranger.post("/actions/pause?everything=1", headers=headers).status_code == 403
    assert not site.client.status().paused
    own = {"Cookie": headers["Cookie"], "Origin": site.address}
    assert site.stranger.post("/actions/resume?everything=1", headers=own).status_code == 200


def test_a_get_changes_nothing(site):
    assert site.http.get("/actions/pause?everything=1").status_code == 405
    assert not site.client.status().paused


def test_every_answer_carries_the_strict_policy(site):
    answers = [site.http.get(path) for path in ("/", "/no-such-page", "/static/live.js")]
    for answer in [*answers, site.stranger.get("/")]:
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy


def test_static_files_lead_nowhere_else(site):
    assert site.stranger.get("/static/%2e%2e/auth.py").status_code == 404


@pytest.mark.parametrize(
    ("header", "value", "is_secure"),
    [
        ("X-Forwarded-Proto", "HTTPS", True),
        ("X-Forwarded-Proto", "https, http", True),
        ("X-Forwarded-Proto", "http, https", False),
        ("X-Forwarded-Scheme", "https", True),
        ("X-Forwarded-Ssl", "on", True),
        ("X-Forwarded-Ssl", "off", False),
        ("Forwarded", "proto=https", True),
        ("Forwarded", 'for="[2001:db8::1]";Proto="https", for=192.0.2.7;proto=http', True),
        ("Forwarded", "proto=http, for=192.0.2.7;proto=https", False),
    ],
)
def test_the_cookie_is_secure_if_a_proxy_says_that_the_browser_uses_tls(site, header, value, is_secure):
    answer = site.stranger.get(site.link, headers={header: value})
    site.stranger.cookies.clear()
    assert ("Secure" in answer.headers["set-cookie"]) == is_secure


def test_dashboards_that_are_published_on_two_ports_of_a_host_have_two_cookies(site):
    answers = [site.stranger.get(site.link, headers={"Host": f"localhost:{port}"}) for port in (8081, 8082)]
    site.stranger.cookies.clear()
    assert [list(answer.cookies) for answer in answers] == [["sched_8081"], ["sched_8082"]]


@pytest.mark.parametrize("sign", [{"Origin": "http://evil.example"}, {"Sec-Fetch-Site": "same-site"}, {}])
def test_the_mark_of_our_pages_does_not_excuse_another_site(site, cookie, sign):
    headers = sign | {"Cookie": cookie.split(";")[0], "X-Sched-Page": "1"}
    assert site.stranger.post("/actions/pause?everything=1", headers=headers).status_code == 403


def test_a_redirect_keeps_the_scheme_and_port_that_the_browser_used(site):
    answer = site.http.get("/runs/?state=failed", headers={"Host": "proxy.example"})
    assert answer.headers["location"] == "/runs?state=failed"
