"""Apprise's own plugins write to a server on loopback, which stands for each service."""

import html
import json
import re

import pytest

from sched_supervisor.alerts.incidents import Notice
from sched_supervisor.alerts.services import services_of
from sched_supervisor.alerts.wording import Message

DISCORD = f"discord://{'1' * 18}/{'s3cret' * 10}"
SLACK = "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ"
TELEGRAM = "tgram://123456789:s3cret_s3cret/100"
MATTERMOST = "mmost://HOST/s3cret"


def block(message):
    return message["attachments"][0]["blocks"][1]["text"]["text"]


LIMITS = {
    DISCORD: (2000, lambda message: message["content"]),
    TELEGRAM: (4096, lambda message: message["text"]),
    MATTERMOST: (4000, lambda message: message["text"]),
    f"{SLACK}?blocks=yes": (3000, block),
    "rocket://s3cret/s3cret@HOST/?mode=webhook": (1000, lambda message: message["text"]),
}


@pytest.mark.parametrize("url", LIMITS, ids=lambda url: url.partition(":")[0])
@pytest.mark.parametrize("filler", ["word ", "<&*_>", "😀"])
def test_a_message_fits_its_service_with_its_title_and_escapes(service_at, receiver, url, filler):
    limit, text_of = LIMITS[url]
    service = service_at(url)
    notices = [Notice(f"job{number}x failed", f"start {filler * 2000} end") for number in range(12)]
    for message in Message(notices[:1], "Host: here"), Message(notices, "Host: here"):
        assert service.send(message).verdict == "taken"
    one, digest = map(text_of, receiver.messages)
    assert limit / 8 < len(one.encode()) <= limit
    assert all(word in one for word in ("start", "end", "here"))
    assert len(digest.encode()) <= limit
    assert all(f"job{number}x" in digest for number in range(12))


def test_a_digest_for_an_sms_names_the_latest_and_counts_the_rest():
    [service] = services_of(["clicksend://user:s3cret@15551234567"])
    title, body = service.fit(Message([Notice(f"job{number} failed", "boom") for number in range(50)]))
    assert len(f"{title}\r\n{body}") <= 160
    assert re.search(r"job49 failed\nAnd 4\d earlier ones.$", body)


def test_a_url_that_asks_for_long_messages_in_parts_gets_all_of_them(service_at, receiver):
    service_at(f"{DISCORD}?overflow=split").send(Message([Notice("failed", "x " * 1750)]))
    assert sum(message["content"].count("x") for message in receiver.messages) == 1750


MARKUP = "@everyone <@123> <!channel> !here> [click](http://x) **bold** <b>tag</b> a_b"


@pytest.mark.parametrize(
    "url", [DISCORD, f"{DISCORD}?format=markdown", SLACK, TELEGRAM, MATTERMOST], ids=lambda url: url[:5]
)
def test_mentions_and_markup_in_an_error_stay_text(service_at, receiver, url):
    service_at(url).send(Message([Notice("@here failed", MARKUP)]))
    [message] = receiver.messages
    sent = json.dumps(message, ensure_ascii=False)
    assert not re.search(r"@(everyone|here|123)|<[!@]|\]\(|<b>tag", sent)
    if url == SLACK:
        assert message["mrkdwn"] is False
    elif url != TELEGRAM:
        assert "**" not in sent
    assert MARKUP in re.sub("[\\\\\u200b]", "", html.unescape(sent)).replace("\xa0", " ")


def test_a_plain_webhook_gets_the_very_text(service_at, receiver):
    service_at("json://HOST").send(Message([Notice("failed", MARKUP)]))
    assert receiver.messages[0]["message"] == MARKUP


def test_services_keep_their_keys_when_a_secret_changes_or_another_scheme_comes_first():
    def keys(*urls):
        return [service.key for service in services_of(urls)]

    before = keys("json://localhost/old, json://localhost/other")
    assert len(set(before)) == 2
    assert keys(DISCORD, "json://localhost/new", "json://localhost/other")[1:] == before


@pytest.mark.parametrize(("url", "cause"), [("http://localhost/s3cret", "json://"), ("s3cret", "no scheme")])
def test_a_url_that_is_not_for_apprise_is_refused_without_being_repeated(url, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        list(services_of([url]))
    assert "s3cret" not in str(refusal.value)
