"""An SMTP server for the tests: smtp.py PORT. It prints each email that it takes as JSON.

The recipient says how it behaves: reject@ gets a 550; later@, drop@ and hang@
get a 451, a closed connection or silence the first time. A login is taken if its
password is the text of the file smtp-password.
"""
import asyncio, email, json, pathlib, sys

from aiosmtpd.smtp import SMTP, AuthResult


class Handler:
    seen = set()

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content)
        name, is_first = envelope.rcpt_tos[0].split("@")[0], message["Message-ID"] not in self.seen
        self.seen.add(message["Message-ID"])
        if name == "reject":
            return "550 no such mailbox"
        if is_first and name in ("later", "drop", "hang"):
            if name == "drop":
                server.transport.abort()
            await asyncio.sleep(3600 if name == "hang" else 0)
            return "451 try again"
        print(json.dumps({"to": envelope.rcpt_tos, "id": message["Message-ID"], "subject": message["Subject"]}), flush=True)
        return "250 OK"


def check(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password == pathlib.Path("smtp-password").read_bytes(), handled=False)


async def main():
    def session():
        return SMTP(Handler(), hostname="localhost", authenticator=check, auth_require_tls=False)

    server = await asyncio.get_running_loop().create_server(session, "127.0.0.1", int(sys.argv[1]))
    await server.serve_forever()


asyncio.run(main())
