"""A worker's sessions on the web, for the Vercel AI SDK and for AG-UI."""

from turnkeep.integrations.kit._versions import require

require("starlette", "1", "2", extra="web")

from turnkeep.integrations.asgi._ag_ui import AgUiEncoder  # noqa: E402
from turnkeep.integrations.asgi._ai_sdk import AiSdkEncoder, ui_messages  # noqa: E402
from turnkeep.integrations.asgi._app import chat_app  # noqa: E402

__all__ = ["AgUiEncoder", "AiSdkEncoder", "chat_app", "ui_messages"]
