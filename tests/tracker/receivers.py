"""A real SMTP server and a webhook, on loopback."""

import email
import email.policy
import json

from aiosmtpd.controller import Controller

from tests.support.loopback import LoopbackServer
from tests.support.waiting import free_port


class Mailbox:
    """It can be stopped and started again at the same address."""

    def __init__(self):
        self.port = free_port()
        self.mails = []
        self.refused = set()
        self.refused_subjects = set()
        self._server = None

    def address(self, to="team@example.com"):
        return f"mailto://127.0.0.1:{self.port}?from=podlight@example.com&to={to}"

    def start(self):
        self._server = Controller(
            self, "127.0.0.1", self.port, server_hostname="localhost", ready_timeout=60
        )
        self._server.start()

    def stop(self):
        if self._server:
            self._server.stop()
        self._server = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refused:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if mail["Subject"] in self.refused_subjects:
            return "554 rejected"
        self.mails.append(mail)
        return "250 OK"

    def subjects(self):
        return [str(mail["Subject"]) for mail in self.mails]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()


class Webhook(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.posts = []
        self.status = 200
        self.refused_titles = set()
        self.host = self.url.removeprefix("http://")

    def address(self, path="hook"):
        return f"json://{self.host}/{path}"

    def handle(self, request):
        post = json.loads(request.body)
        status = 400 if post.get("title") in self.refused_titles else self.status
        if status == 200:
            self.posts.append(post)
        request.reply(status, b"ok")

    def titles(self):
        return [post["title"] for post in self.posts]
