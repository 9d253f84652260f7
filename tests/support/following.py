"""A client that folds a session's events, and the death of a writer as the store sees it."""


def abandon(session):
    """Leave the database as a kill would: the token stays in the row, and nobody holds it."""
    session._writer._fence.end()


class Screen:
    def __init__(self):
        self.messages, self.calls, self.partial = [], {}, {"text": "", "reasoning": ""}
        self.status = self.cursor = None

    def take(self, event):
        if event.type == "reset":
            self.__init__()
        elif event.type == "message":
            self.messages.append(event.message)
            self.calls |= {call.key: (call.status, call.approved) for call in event.message.tool_calls}
            if event.message.role == "assistant":
                self.partial = {"text": "", "reasoning": ""}
        elif event.type == "call":
            assert event.call.key in self.calls
            self.calls[event.call.key] = (event.call.status, event.call.approved)
        elif event.type == "status":
            self.status = event.status
        else:
            self.partial[event.type] += event.text
        self.cursor = event.cursor

    def catch_up(self, store, id, *, reconnect_after=None):
        """Connect anew after that many events, until there are no more."""
        while True:
            count = 0
            for count, event in enumerate(store.follow(id, after=self.cursor, timeout=0), 1):
                self.take(event)
                if count == reconnect_after:
                    break
            if count != reconnect_after:
                return self

    def shown(self):
        return [(one.id, one.text) for one in self.messages], self.calls, self.partial, self.status


def stored(reader):
    """What `Screen.shown` must give."""
    messages, partial = reader.transcript(), {"text": "", "reasoning": ""}
    if reply := reader._view.unfinished_reply():
        assert messages.pop() == reply
        thoughts = (part.text for part in reply.parts if type(part).__name__ == "Reasoning")
        partial = {"text": reply.text, "reasoning": "".join(thoughts)}
    calls = {call.key: (call.status, call.approved) for one in messages for call in one.tool_calls}
    return [(one.id, one.text) for one in messages], calls, partial, reader.status
