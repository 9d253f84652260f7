"""A prompt that stays at the bottom and takes input while output scrolls by above it."""

import asyncio
import re
import time
from collections.abc import Callable, Mapping, Sequence

from prompt_toolkit import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style

from turnkeep.cli.output import harmless, one_line
from turnkeep.cli.terminal.prose import inline_styles, wrapped
from turnkeep.cli.terminal.questions import Picker, Question

_STYLE = Style.from_dict(
    {
        "dim": "ansibrightblack",
        "user": "bold",
        "key": "ansicyan bold",
        "code": "ansicyan",
        "question": "ansiyellow bold",
        "notice": "ansiyellow",
        "error": "ansired",
        "added": "ansigreen",
    }
)
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_OPEN_LINE_ROWS, _OPEN_LINE_CHARACTERS = 10, 5000


class Screen:
    def __init__(
        self,
        commands: Mapping[str, str],
        history: Sequence[str],
        *,
        on_line: Callable[[str], None],
        on_edit: Callable[[str], None],
        on_interrupt: Callable[[], bool],
    ) -> None:
        """`on_interrupt` says whether there was anything to stop."""
        self.footer = ""
        self.activity = ""
        self.waiting: list[str] = []  # inputs to list above the prompt
        self._commands, self._on_line, self._on_interrupt = commands, on_line, on_interrupt
        self._question: Question | None = None
        self._open_line, self._in_code, self._leaving = "", False, False
        self._buffer = Buffer(history=InMemoryHistory(history))
        self._buffer.on_text_changed += lambda buffer: self._edited(on_edit)
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # nothing here needs the cursor's row, and not every terminal tells
        line = Window(
            BufferControl(self._buffer),
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=lambda row, wraps: [("class:key", "  " if row or wraps else "> ")],
        )
        above = Window(FormattedTextControl(self._above), wrap_lines=True, dont_extend_height=True)
        below = Window(FormattedTextControl(self._below), dont_extend_height=True)
        self._app: Application[None] = Application(
            Layout(HSplit([above, line, below]), focused_element=line),
            style=_STYLE,
            key_bindings=self._keys(),
            output=output,
            erase_when_done=True,
        )
        self._app.ttimeoutlen = self._app.timeoutlen = 0.05  # or Esc seems to hang

    async def run(self, on_ready: Callable[[], None]) -> None:
        """Until the user leaves."""

        def ready() -> None:
            self._app.create_background_task(self._spin())
            on_ready()

        await self._app.run_async(pre_run=ready, set_exception_handler=False)

    async def _spin(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            if self.activity and not self._question:
                self.refresh()

    def leave(self) -> None:
        if self._app.is_running and not self._app.is_done:
            self._app.exit()

    def refresh(self) -> None:
        self._app.invalidate()

    @property
    def width(self) -> int:
        return self._app.output.get_size().columns

    @property
    def typed(self) -> str:
        return self._buffer.text

    def set_typed(self, text: str) -> None:
        self._buffer.document = Document(harmless(text))

    def remember(self, text: str) -> None:
        """Make this the first thing that the up arrow brings."""
        self._buffer.history.append_string(harmless(text))
        self._buffer.reset(self._buffer.document)

    def show(self, text: str = "", style: str = "") -> None:
        self.show_styled(*(wrapped([(style, line)], self.width) for line in text.split("\n")))

    def show_styled(self, *lines: Sequence[tuple[str, str]]) -> None:
        self.end_stream()
        self._print(lines)

    def stream(self, text: str) -> None:
        """Markdown, in pieces. A line shows above the prompt until it is whole, and is then printed."""
        *lines, self._open_line = (self._open_line + text).split("\n")
        self._print([self._marked_up(line) for line in lines])

    def end_stream(self) -> None:
        if self._open_line:
            self.stream("\n")
        self._in_code = False

    def _print(self, lines: Sequence[Sequence[tuple[str, str]]]) -> None:
        if lines:
            if self._app.is_running:
                self._app.renderer.erase()
            pieces = (piece for line in lines for piece in (*line, ("", "\n")))
            self._app.print_text(
                [(f"class:{style}" if style else "", harmless(text)) for style, text in pieces]
            )
        self.refresh()

    def _marked_up(self, line: str) -> list[tuple[str, str]]:
        if line.lstrip().startswith("```"):
            self._in_code = not self._in_code
            return [("dim", line)]
        if self._in_code or re.match(r"#+ ", line):
            return [("code" if self._in_code else "user", line)]
        return wrapped(inline_styles(harmless(line)), self.width)

    async def ask(self, text: str, **options: str) -> str | None:
        """The letter of the answer, or None for Esc."""
        return await self._pose(Question(harmless(text), options))

    async def pick(self, text: str, rows: Mapping[str, str]) -> str | None:
        """The line serves as the filter, so what was typed ahead is put aside meanwhile."""
        ahead = self.typed
        self._buffer.reset()
        try:
            return await self._pose(Picker(text, rows))
        finally:
            self.set_typed(ahead)

    async def _pose(self, question: Question) -> str | None:
        self.end_stream()
        self._question = question
        self._app.renderer.erase()  # drawn whole, not as a difference, for screen readers and scripts
        self.refresh()
        try:
            return await question.answer
        finally:
            self._question = None
            self.refresh()

    def _above(self) -> StyleAndTextTuples:
        shown: StyleAndTextTuples = []
        if self._open_line:
            tail = harmless(self._open_line[-_OPEN_LINE_CHARACTERS:]).expandtabs()
            rows = "".join(text for _, text in wrapped(inline_styles(tail), self.width)).split("\n")
            shown += [("", f"{row}\n") for row in rows[-_OPEN_LINE_ROWS:]]
        shown.append(("", "\n"))
        shown += [("class:dim", f"  queued: {one_line(text, self.width - 11)}\n") for text in self.waiting]
        if self._question:
            shown += self._question.shown(self.typed, self.width)
        elif self.activity:
            frame = _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]
            shown += [("class:key", frame), ("class:dim", f" {self.activity} · Ctrl-C stops\n")]
        style, text, *_ = shown.pop()
        return [*shown, (style, text.removesuffix("\n"))]

    def _below(self) -> StyleAndTextTuples:
        if self._leaving:
            return [("class:notice", "  Press Ctrl-C again to leave.")]
        hints = [f"  {name:10}{self._commands[name]}" for name in self._completions()]
        return [("class:dim", "\n".join(hints) or f"  {one_line(self.footer, self.width - 3)}")]

    def _completions(self) -> list[str]:
        is_command = self.typed.startswith("/") and not self._question
        return [name for name in self._commands if is_command and name.startswith(self.typed)]

    def _edited(self, on_edit: Callable[[str], None]) -> None:
        self._leaving = False
        if not isinstance(self._question, Picker):
            on_edit(self.typed)

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._buffer

        @keys.add("enter")
        @keys.add("c-j")  # what Enter turns into when typed before the terminal is ours
        def submit(_: KeyPressEvent) -> None:
            line, question = self.typed, self._question
            if line.endswith("\\") and buffer.document.is_cursor_at_the_end:
                self.set_typed(line[:-1] + "\n")
                return
            is_answer = question is not None and not question.answer.done() and question.take(line)
            if not is_answer and line.strip():
                buffer.append_to_history()
            self.set_typed("")
            buffer.reset()
            if not is_answer and line.strip():
                self._on_line(line)

        @keys.add("escape", "enter")
        def new_line(_: KeyPressEvent) -> None:
            buffer.insert_text("\n")

        @keys.add("escape", filter=Condition(lambda: self._question is not None))
        def dismiss(_: KeyPressEvent) -> None:
            if self._question and not self._question.answer.done():
                self._question.answer.set_result(None)

        @keys.add("up", filter=Condition(lambda: isinstance(self._question, Picker)))
        @keys.add("down", filter=Condition(lambda: isinstance(self._question, Picker)))
        def move(event: KeyPressEvent) -> None:
            assert isinstance(self._question, Picker)
            self._question.move(1 if event.key_sequence[0].key == "down" else -1, self.typed)

        @keys.add("tab")
        def complete(_: KeyPressEvent) -> None:
            for name in self._completions()[:1]:
                self.set_typed(f"{name} ")

        @keys.add("c-c")
        @keys.add("<sigint>")
        def interrupt(_: KeyPressEvent) -> None:
            if self._on_interrupt():
                return
            if self.typed:
                self.set_typed("")
            elif self._leaving:
                self.leave()
            else:
                self._leaving = True

        @keys.add("c-d", filter=Condition(lambda: not self.typed))
        def end(_: KeyPressEvent) -> None:
            self.leave()

        return keys
