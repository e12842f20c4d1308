import logging

import pytest
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.slack import NotifySlack

from podlight.config.tracker import Route
from podlight.model.errors import PodlightError
from podlight.net.exposition import MemoryCounters
from podlight.tracker.message import Message, Text, encode_message
from podlight.tracker.sending import RouteClient
from tests.support.exporter import InProcessExporter
from tests.support.waiting import free_port, wait_for
from tests.tracker.seeding import DAY

MARKUP = "<b>x</b> <!channel> @everyone [a](http://b) *c*\nnext"
HOSTILE = Message(
    f"{MARKUP}\r\nBcc: other@example.com",
    "failure",
    [Text(MARKUP), Text("Open in Airflow", "http://airflow/runs/a__b")],
)


def send(url, message=HOSTILE):
    RouteClient({"ops": Route(url=url)}, MemoryCounters()).deliver("ops", [encode_message(message)])


def test_markup_stays_text_in_plain_mail(mailbox):
    send(mailbox.address())
    (mail,) = mailbox.mails
    assert (mail.get_content_type(), mail["Bcc"]) == ("text/plain", None)
    assert "<b>x</b> <!channel>" in mail.get_content()
    assert "Open in Airflow: http://airflow/runs/a__b" in mail.get_content()


def test_markup_stays_text_in_html_mail(mailbox):
    send(mailbox.address() + "&format=html")
    page = mailbox.mails[0].get_body("html").get_content()
    assert "&lt;b&gt;x" in page
    assert "<b>" not in page


def test_markup_stays_text_in_slack(webhook, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", webhook.url)
    send("slack://T000/B000/made0up")
    (post,) = webhook.posts
    assert not post["mrkdwn"]
    assert "&lt;b&gt;x&lt;/b&gt; &lt;!channel&gt; @\u200beveryone" in post["attachments"][0]["text"]
    assert not set("<@[*") & set(post["attachments"][0]["title"])


def test_markup_stays_text_in_discord(webhook, monkeypatch):
    monkeypatch.setattr(NotifyDiscord, "notify_url", webhook.url)
    send(f"discord://{'1' * 18}/{'a' * 64}")
    (post,) = webhook.posts
    assert r"\[a\](http://b) \*c\*" in post["content"]
    assert "@everyone" not in post["content"]


def test_markup_stays_text_in_markdown_and_the_link_works(webhook):
    send(webhook.address() + "?format=markdown")
    assert webhook.posts[0]["message"] == (
        "\\<b\\>x\\</b\\> \\<!channel\\> @\u200beveryone \\[a\\](http://b) \\*c\\* next\n\n"
        "[Open in Airflow](http://airflow/runs/a__b)"
    )


@pytest.mark.parametrize(
    "url",
    [
        "nonsense://user:s3cret@127.0.0.1/s3cret",
        "s3cret",
        "json://user:s3cret@127.0.0.1:{port}/s3cret",
        "mailto://user:s3cret@127.0.0.1:{port}?from=a@example.com&to=b@example.com",
    ],
)
def test_a_url_is_never_printed(url, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(PodlightError, match="ops") as caught:
        send(url.format(port=free_port()))
    assert "s3cret" not in f"{caught.value} {caplog.text} {capfd.readouterr()}"


@pytest.mark.parametrize(
    ("route", "complaint"),
    [
        ({"url": "nonsense://x"}, "tracker.routes.ops: Apprise does not accept"),
        ({"url": "json://127.0.0.1", "report": True, "schedule": "weekly"}, "routes.ops.schedule"),
    ],
)
def test_a_wrong_route_stops_the_exporter(tmp_path, route, complaint):
    in_process = InProcessExporter(tmp_path, tracker={"routes": {"ops": route}})
    with pytest.raises(PodlightError, match=complaint):
        in_process.__enter__()
    in_process.__exit__()


def post(in_process, *titles):
    sender = RouteClient(in_process.settings.tracker.routes, MemoryCounters())
    with in_process.ledger.write() as transaction:
        for title in titles:
            sender.post(transaction, "ops", Message(title, "info", [Text("text")]))


def deliver(in_process, done):
    def run_round():
        in_process.now += 60
        in_process.run_jobs("notices_outbox")
        return done()

    wait_for(run_round)
    in_process.process.dispatchers[-1].finish(60)


def count_errors(in_process):
    return in_process.metric("exporter_errors_total", job="notices") or 0


def test_a_refused_recipient_neither_blocks_nor_repeats_the_others_mail(tmp_path, mailbox):
    mailbox.refused.add("gone@example.com")
    route = {"url": mailbox.address("gone@example.com,here@example.com")}
    with InProcessExporter(tmp_path, tracker={"routes": {"ops": route}}) as in_process:
        post(in_process, "one", "two")
        deliver(in_process, lambda: count_errors(in_process) >= 4 and len(mailbox.mails) >= 2)
    assert mailbox.subjects() == ["one", "two"]


def test_a_message_waits_days_for_a_missing_secret(tmp_path, webhook):
    file = tmp_path / "url"
    with InProcessExporter(
        tmp_path, tracker={"routes": {"ops": {"url_file": str(file)}}}
    ) as in_process:
        post(in_process, "one")
        in_process.now += 3 * DAY
        deliver(in_process, lambda: count_errors(in_process))
        file.write_text(webhook.address() + "\n")
        deliver(in_process, lambda: webhook.posts)
    assert webhook.titles() == ["one"]


def test_a_message_that_a_webhook_refuses_is_set_aside_with_its_status(tmp_path, webhook, caplog):
    webhook.refused_titles.add("too long")
    route = {"url": webhook.address("s3cret")}
    with InProcessExporter(tmp_path, tracker={"routes": {"ops": route}}) as in_process:
        post(in_process, "too long", "two", "three")
        deliver(in_process, lambda: len(webhook.posts) == 2)
        assert in_process.metric("outbox_refused_total", channel="notices") == 1
    assert webhook.titles() == ["two", "three"]
    assert "is set aside: route ops (JSON) did not take a message: HTTP 400 Bad" in caplog.text
    assert "s3cret" not in caplog.text


def test_a_message_that_a_mail_server_refuses_is_set_aside(tmp_path, mailbox, caplog):
    mailbox.refused_subjects.add("spam")
    route = {"url": mailbox.address()}
    with InProcessExporter(tmp_path, tracker={"routes": {"ops": route}}) as in_process:
        post(in_process, "spam", "two")
        deliver(in_process, lambda: mailbox.mails)
    assert mailbox.subjects() == ["two"]
    assert "for team@example.com: SMTP 554" in caplog.text


@pytest.mark.parametrize("status", [401, 503])
def test_a_route_that_is_down_keeps_its_queue_and_says_why(tmp_path, webhook, caplog, status):
    webhook.status = status
    route = {"url": webhook.address()}
    with InProcessExporter(tmp_path, tracker={"routes": {"ops": route}}) as in_process:
        post(in_process, "one", "two")
        deliver(in_process, lambda: count_errors(in_process) >= 5)
        webhook.status = 200
        deliver(in_process, lambda: len(webhook.posts) == 2)
    assert webhook.titles() == ["one", "two"]
    assert f"HTTP {status}" in caplog.text
