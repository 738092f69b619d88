"""An SMTP server for the tests. It prints each email that it takes as JSON.

Usage: smtp.py PORT [starttls] [tls] [smtputf8]. TLS uses cert.pem and key.pem.

The recipient chooses the server's answer:
- reject@ gets a 550.
- later@, drop@ and hang@ get a 451, a closed connection or silence the first time.
  The file smtp-hanging appears when the silence begins.
- slow@ is taken at once, but acknowledged only when the file smtp-go exists.

A login is accepted if its password is the text of the file smtp-password. While a
file smtp-MAIL, smtp-RCPT or smtp-DATA exists, its text is the reply to that command.
"""

import asyncio
import email
import json
import ssl
import sys
from pathlib import Path

from aiosmtpd.smtp import SMTP, AuthResult, Envelope, LoginPassword, Session


def forced_reply(command: str) -> str | None:
    try:
        return Path(f"smtp-{command}").read_text() or None
    except FileNotFoundError:
        return None


class Handler:
    def __init__(self) -> None:
        self.seen: set[str] = set()

    async def handle_MAIL(
        self, server: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        envelope.mail_from = address
        return forced_reply("MAIL") or "250 OK"

    async def handle_RCPT(
        self, server: SMTP, session: Session, envelope: Envelope, address: str, options: list[str]
    ) -> str:
        envelope.rcpt_tos.append(address)
        return forced_reply("RCPT") or "250 OK"

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        if reply := forced_reply("DATA"):
            return reply
        message = email.message_from_string(envelope.original_content.decode())
        name = envelope.rcpt_tos[0].split("@")[0]
        is_first = message["Message-ID"] not in self.seen
        self.seen.add(message["Message-ID"])
        if name == "reject":
            return "550 no such mailbox"
        if is_first and name in ("later", "drop", "hang"):
            if name == "drop":
                server.transport.abort()
            if name == "hang":
                Path("smtp-hanging").touch()
                await asyncio.sleep(3600)
            return "451 try again"
        taken = {
            "from": envelope.mail_from,
            "to": envelope.rcpt_tos,
            "to_header": message["To"],
            "id": message["Message-ID"],
            "subject": message["Subject"],
            "hello": session.host_name,
            "encrypted": server.transport.get_extra_info("ssl_object") is not None,
            "logged_in": bool(session.authenticated),
        }
        print(json.dumps(taken), flush=True)
        while name == "slow" and not Path("smtp-go").exists():
            await asyncio.sleep(0.05)
        return "250 OK"


def check_login(
    server: SMTP, session: Session, envelope: Envelope, mechanism: str, login: LoginPassword
) -> AuthResult:
    is_right = login.password == Path("smtp-password").read_bytes()
    return AuthResult(success=is_right, handled=False)


def tls_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    return context


async def main(port: int, options: list[str]) -> None:
    handler = Handler()

    def new_session() -> SMTP:
        return SMTP(
            handler,
            hostname="localhost",
            authenticator=check_login,
            auth_require_tls="starttls" in options,
            tls_context=tls_context() if "starttls" in options else None,
            enable_SMTPUTF8="smtputf8" in options,
        )

    server = await asyncio.get_running_loop().create_server(
        new_session, "127.0.0.1", port, ssl=tls_context() if "tls" in options else None
    )
    await server.serve_forever()


asyncio.run(main(int(sys.argv[1]), sys.argv[2:]))
