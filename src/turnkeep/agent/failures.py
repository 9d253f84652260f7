"""Turns what three SDKs raise into one error, whose code says what can be done about it."""

import re
from urllib.parse import urlsplit

from turnkeep import TurnkeepError
from turnkeep.agent.models import Model, without_keys

OVERFLOW = "context_overflow"
REJECTED = "history_rejected"
NO_KEY = "missing_key"
BAD_KEY = "key_refused"

_TOO_LONG = re.compile(
    r"context[ _-](length|window|size|limit)|(prompt|input|request) (is )?too (long|large)"
    r"|maximum (number of tokens|prompt length)|too many (input )?tokens|token limit",
    re.IGNORECASE,
)
# Some providers answer these with the status of a malformed request.
_ABOUT_KEY = re.compile(r"api[ _-]?key", re.IGNORECASE)
_NOT_ABOUT_HISTORY = re.compile(
    r"credit balance|billing|quota|max_tokens"
    r"|(invalid|unknown) model|model (not|does not) exist|model_not_found",
    re.IGNORECASE,
)
_DETAIL_LENGTH = 400


class ModelError(TurnkeepError):
    """A request to the model failed. The conversation is as it was, plus any part of the reply."""

    code = "model_failed"


def missing_key(model: Model) -> ModelError:
    return ModelError(
        f"there is no key for {model.format}; set {' or '.join(model.provider.key_variables)},"
        " or choose another provider or a base URL",
        code=NO_KEY,
    )


def cut_short(model: Model, detail: str = "") -> ModelError:
    why = f" ({detail})" if detail else ""
    return ModelError(f"the reply from {_host(model)} was cut short{why}; try again", code="reply_cut_short")


def explained(error: Exception, model: Model, *, streaming: bool) -> ModelError:
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    detail, host = _detail(error), _host(model)
    if status != 429 and (status == 413 or _TOO_LONG.search(detail)):
        return ModelError(f"the conversation is too long for {model.name}: {detail}", code=OVERFLOW)
    if not isinstance(status, int) or status < 400:
        if streaming:
            return cut_short(model, detail)
        return ModelError(
            f"cannot reach {host} ({detail}); check the address and the network", code="model_unreachable"
        )
    said = f"{host} answered {status} ({detail})"
    if status in (401, 403) or (status == 400 and _ABOUT_KEY.search(detail)):
        return ModelError(f"{said}; check {' or '.join(model.provider.key_variables)}", code=BAD_KEY)
    if status == 429:
        return ModelError(f"{said}, also after retries; wait and try again", code="rate_limited")
    if status >= 500:
        return ModelError(f"{said}, also after retries; try again later", code="model_unavailable")
    if status in (400, 422) and not _NOT_ABOUT_HISTORY.search(detail):
        return ModelError(said, code=REJECTED)
    return ModelError(f"{said}; check the model's name, the base URL and the account")


def _detail(error: BaseException) -> str:
    said = getattr(error, "body", None)
    while isinstance(said, dict):
        said = said.get("error") or said.get("message")
    if not isinstance(said, str):
        cause = error.__cause__ if not hasattr(error, "status_code") else None
        said = str(cause or "") or getattr(error, "message", None) or str(error) or type(error).__name__
    return " ".join(without_keys(str(said)).split())[:_DETAIL_LENGTH].rstrip(".")


def _host(model: Model) -> str:
    try:
        return urlsplit(model.custom_url).netloc.rpartition("@")[2] if model.custom_url else model.format
    except ValueError:
        return model.provider.url_variable
