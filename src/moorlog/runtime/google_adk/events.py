"""The events of a record, from ADK's own events as JSON data."""

from collections.abc import Iterator
from typing import Any

from google.adk.tools.tool_confirmation import ToolConfirmation

from moorlog.runtime.adapter import Event, present
from moorlog.runtime.google_adk.encoding import Data

_CONFIRMATION = "adk_request_confirmation"
_INPUT = "adk_request_input"
_CREDENTIAL = "adk_request_credential"
_USER = "user"
_CODE_TOOL = "code_execution"
# A part with any other field is recorded whole.
_TEXT_PART_FIELDS = frozenset({"text", "thought", "thought_signature", "part_metadata"})
# The actions that are worded apart, that another event repeats, or that hold credentials.
_OTHER_ACTIONS = (
    "state_delta",
    "transfer_to_agent",
    "transfer_reason",
    "requested_tool_confirmations",
    "requested_auth_configs",
    "skip_summarization",
)
_ACTION_NAMES = {"rewind_before_invocation_id": "rewind"}


def added_events(data: Data, approver: str | None = None) -> Iterator[Event]:
    """Yield what one of ADK's events says. `approver` is who gave any answer in it."""
    author = data["author"]
    place = present(agent=None if author == _USER else author, invocation_id=data["invocation_id"] or None)
    for event in _events(data, approver):
        yield event | place


def state_events(state: Data) -> Iterator[Event]:
    for name, value in state.items():
        yield {"type": "state", "name": name, "value": value}


def _events(data: Data, approver: str | None) -> Iterator[Event]:
    content = data.get("content", {})
    # A callback often answers with no role.
    given_role = content.get("role", _USER if data["author"] == _USER else "model")
    role = "assistant" if given_role == "model" else given_role
    for part in content.get("parts", []):
        yield _part_event(part, role, data["author"], approver)
    for name, speaker in (("input_transcription", _USER), ("output_transcription", "assistant")):
        if name in data:
            yield {"type": "message", "role": speaker, "content": data[name].get("text")}
    if "output" in data:
        yield {"type": "state", "name": "output", "value": data["output"]}
    if "error_code" in data or "error_message" in data:
        yield {"type": "error"} | present(error_type=data.get("error_code"), message=data.get("error_message"))

    actions = data["actions"]
    for name, value in actions.items():
        if name not in _OTHER_ACTIONS:
            yield {"type": "state", "name": _ACTION_NAMES.get(name, name), "value": value}
    yield from state_events(actions.get("state_delta", {}))
    if "transfer_to_agent" in actions:
        handoff = {"type": "handoff", "source": data["author"], "target": actions["transfer_to_agent"]}
        yield handoff | present(reason=actions.get("transfer_reason"))


def _part_event(part: Data, role: str, author: str, approver: str | None) -> Event:
    if "function_call" in part:
        return _call(part["function_call"])
    if "function_response" in part:
        return _response(part["function_response"], author, approver)
    # What a user sends is a message, even if it has the form of a model's own tool.
    if author != _USER and (event := _built_in_tool_event(part)) is not None:
        return event
    is_only_text = "text" in part and part.keys() <= _TEXT_PART_FIELDS
    said = part["text"] if is_only_text else part
    if part.get("thought"):
        return {"type": "state", "name": "reasoning", "value": said}
    return {"type": "message", "role": role, "content": said}


def _built_in_tool_event(part: Data) -> Event | None:
    """Return the event for code that was run, or for a tool of the model's provider. Other parts give None."""
    if "executable_code" in part:
        code = dict(part["executable_code"])
        return {"type": "tool_call", "name": _CODE_TOOL} | present(id=code.pop("id", None)) | {"arguments": code}
    if "code_execution_result" in part:
        result = dict(part["code_execution_result"])
        return {"type": "tool_result", "name": _CODE_TOOL} | present(id=result.pop("id", None)) | {"response": result}
    if "tool_call" in part:
        call = part["tool_call"]
        name = call.get("tool_name", call.get("tool_type"))
        return {"type": "tool_call"} | present(id=call.get("id"), name=name, arguments=call.get("args"))
    if "tool_response" in part:
        result = part["tool_response"]
        details = present(id=result.get("id"), name=result.get("tool_type"), response=result.get("response"))
        return {"type": "tool_result"} | details
    return None


def _call(call: Data) -> Event:
    name = call.get("name")
    identity = present(id=call.get("id"))
    arguments = call.get("args", {})
    if name == _CONFIRMATION:
        asked_about = arguments.get("originalFunctionCall", {})
        confirmation = arguments.get("toolConfirmation", {})
        request = present(
            tool=asked_about.get("name"),
            arguments=asked_about.get("args"),
            call_id=asked_about.get("id"),
            hint=confirmation.get("hint") or None,
            payload=confirmation.get("payload"),
        )
        return {"type": "approval_request", "request": request} | identity
    if name == _INPUT:
        return {"type": "approval_request", "request": arguments} | identity
    return {"type": "tool_call"} | identity | present(name=name, arguments=None if name == _CREDENTIAL else arguments)


def _response(result: Data, author: str, approver: str | None) -> Event:
    name = result.get("name")
    identity = present(id=result.get("id"))
    response = result.get("response", {})
    # A model can call any name, and ADK's own answer to that is no approval.
    if author == _USER and name in (_CONFIRMATION, _INPUT):
        answer = _confirmation(response) if name == _CONFIRMATION else {"response": response}
        return {"type": "approval"} | identity | answer | present(approver=approver)
    details = present(name=name, response=None if name == _CREDENTIAL else response, parts=result.get("parts"))
    return {"type": "tool_result"} | identity | details | present(answered_by=_USER if author == _USER else None)


def _confirmation(response: Data) -> dict[str, Any]:
    """ADK's own parser decides what an answer means. One that it refuses is recorded as it was given."""
    try:
        confirmation = ToolConfirmation.from_response_dict(response)
    except ValueError:
        return {"response": response}
    return {"response": "approved" if confirmation.confirmed else "rejected"} | present(payload=confirmation.payload)
