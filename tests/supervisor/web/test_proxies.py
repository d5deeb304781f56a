"""The dashboard in real Chromium, behind a real nginx with the documented set-up and its usual variants."""

import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from tests.harness import documented, wait_until
from tests.supervisor.web.site import Site, press

HOST_LINE = "proxy_set_header Host $host:$server_port;"
FORGE = """async address => {
    const send = options => fetch(address, {method: "POST", credentials: "include", ...options});
    await send({mode: "no-cors", headers: {"X-Sched-Page": "1"}}).catch(() => {});
    await send({headers: {"X-Sched-Page": "1"}}).catch(() => {});
}"""


@pytest.fixture
def nginx(site, tmp_path):
    """Starts one, and gives the dashboard's address through it and that of another page on the same host."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        pytest.skip("nginx is not installed")

    def start(scheme, host_line, prefix=None, upstream=None):
        with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as two:
            port, other_port = one.getsockname()[1], two.getsockname()[1]
        server, prefixed = documented("reference/deployment.md", "nginx")
        if prefix:
            server = re.sub(
                r"location / \{.*?\}", lambda _: prefixed.replace("/sched", prefix), server, flags=re.S
            )
        for old, new in {
            "8443 ssl": f"127.0.0.1:{port} {'ssl' if scheme == 'https' else ''}",
            "/etc/ssl": str(tmp_path),
            "proxy_pass": "proxy_bind 127.0.0.2; proxy_pass",  # as from another machine
            f"http://127.0.0.1:8080{'/' if prefix else ''}": upstream or site.address,
            HOST_LINE: host_line,
        }.items():
            assert old in server
            server = server.replace(old, new)
        other = f"server {{ listen 127.0.0.1:{other_port}; default_type text/html; return 200 other; }}"
        folders = [
            f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        ]
        (tmp_path / "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; events {}\n"
            f"http {{ access_log off; {' '.join(folders)} {server} {other} }}"
        )
        certify = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy.example"
        )
        subprocess.run(
            [*certify.split(), "-keyout", "jobs.key", "-out", "jobs.pem"], cwd=tmp_path, check=True
        )
        process = stack.enter_context(
            subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
        )
        stack.callback(process.kill)
        wait_until(lambda: (tmp_path / "pid").exists() or process.poll() is not None)
        assert process.poll() is None
        return f"{scheme}://proxy.example:{port}", f"http://proxy.example:{other_port}"

    with ExitStack() as stack:
        yield start
    site.client.resume()


@pytest.mark.parametrize(
    ("scheme", "host_line"),
    [
        ("https", HOST_LINE),
        ("http", HOST_LINE),
        ("http", "proxy_set_header Host $host;"),
        ("http", "proxy_set_header X-Forwarded-Host $http_host;"),
    ],
)
def test_actions_work_from_our_pages_and_from_no_other_port(site, page, nginx, scheme, host_line):
    dashboard, other = nginx(scheme, host_line)
    site.client.pause()
    page.goto(f"{dashboard}/queues?token={site.token}")
    assert [cookie["secure"] for cookie in page.context.cookies()] == [scheme == "https"]

    neighbour = page.context.new_page()
    neighbour.goto(other)
    neighbour.evaluate(FORGE, f"{dashboard}/actions/resume?everything=1")
    neighbour.set_content(f"<form method=post action='{dashboard}/actions/resume?everything=1'><button>Go")
    neighbour.get_by_role("button").click()
    expect(neighbour.locator("h1")).to_have_text(re.compile("Cross-site request refused|Token needed"))
    assert site.client.status().paused
    neighbour.close()

    page.get_by_role("button", name="Resume all").click()
    wait_until(lambda: not site.client.status().paused)


def test_a_name_that_is_rebound_to_the_proxy_is_refused(site, page, nginx):
    dashboard, _ = nginx("http", HOST_LINE)
    assert page.goto(f"{dashboard.replace('proxy', 'evil')}/?token={site.token}").status == 400


@pytest.mark.parametrize(("prefix", "strips"), [("/sched", True), ("/jobs", True), ("/ops/sched", False)])
def test_under_a_prefix_no_link_or_request_leaves_it(site, page, nginx, prefix, strips):
    root = nginx("https", HOST_LINE, prefix, site.address + "/" * strips)[0] + prefix
    run = site.finished("jobs.needs", "absent")
    workflow = site.client.enqueue("jobs.approval", "go")
    strays = []
    page.on("response", lambda answer: answer.status == 404 and strays.append(answer.url))
    page.goto(f"{root}/runs/?search=%23{run.id}")
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{root}/runs/{run.id}")
    assert [cookie["path"] for cookie in page.context.cookies()] == [prefix]

    sections = (
        page.get_by_label("Sections").locator("a").evaluate_all("links => links.map(link => link.href)")
    )
    others = ["/job?name=jobs.nightly", "/job?name=jobs.needs", f"/runs/{workflow.id}", f"/runs/{run.id}"]
    for address in sections + [root + path for path in others]:
        html = page.evaluate("async address => (await fetch(address)).text()", address)
        assert "<main" in html, address
        links = re.findall(r"""(?:href|src|action|data-source|data-question)=["'](/[^"']*)""", html)
        assert [link for link in links if not link.startswith(f"{prefix}/")] == [], address

    read = "async address => (await (await fetch(address)).body.getReader().read()).value.length"
    assert all(page.evaluate(read, f"{root}/{path}") for path in ("events", "metrics"))
    assert strays == []
    press(page, "Delete")
    page.locator("#question .primary").click()
    expect(page).to_have_url(f"{root}/runs")


def test_a_prefix_that_is_set_needs_no_header_and_the_logged_link_still_works(supervisor, page):
    with closing(Site(supervisor, SCHED_WEB_PREFIX="sched/")) as site:
        page.goto(site.link)
        expect(page).to_have_url(f"{site.address}/sched/")
        page.get_by_label("Sections").get_by_role("link", name="Workers").click()
        expect(page).to_have_url(f"{site.address}/sched/workers")
        expect(page.locator("tbody tr")).to_have_count(2)
        assert [site.http.get(path).status_code for path in ("/metrics", "/sched/metrics")] == [200, 200]


@pytest.mark.parametrize("prefix", ["/a//b", "/..", '/"><b>', "/a;Domain=example"])
def test_a_prefix_that_is_no_plain_path_is_ignored(site, prefix):
    answer = site.http.get("/workers/", headers={"X-Forwarded-Prefix": prefix})
    assert answer.headers["location"] == "/workers"
