"""The query parameters that several routes take."""

from typing import Annotated

from msgspec import Meta

from moorlog.evidence.fields import MAX_ID_BYTES
from moorlog.protocol.backend import LAST_INDEX
from moorlog.protocol.wire import MAX_PAGE, MAX_WAIT
from moorlog.server.http.router import Query

Id = Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES)]
Text = Annotated[str, Meta(max_length=MAX_ID_BYTES)]
Cursor = Annotated[str, Meta(max_length=MAX_ID_BYTES, description="The `next` of the page before")]
Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE)]
After = Annotated[int, Meta(ge=-1, le=LAST_INDEX, description="The index of the last entry of the page before")]
Seconds = Annotated[float, Meta(ge=0, le=MAX_WAIT, description="The longest to wait, in seconds")]


class RunQuery(Query, frozen=True):
    run: Id
