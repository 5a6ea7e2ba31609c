"""A real SMTP server on loopback that keeps what it is sent."""

from paceline.demo.mail_sink import MailSink


class Mailbox(MailSink):
    def __init__(self, **options):
        self.messages = []
        super().__init__(self.messages.append, **options)

    @property
    def subjects(self):
        return [str(message["Subject"]) for message in self.messages]


def text_of(message, kind="plain"):
    return message.get_body((kind,)).get_content()
