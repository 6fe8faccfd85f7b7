"""Quarantined extraction: a model with no tools reads the page, and only bounded fields come out."""

import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import BaseModel, ValidationError

from outgate.browser._errors import ExtractionError
from outgate.browser._text import SYSTEM_PROMPT, without_invisible

type Model = Callable[[str, str], Awaitable[str] | str]

_TASK = "Answer from the page with one JSON object, its strings at most {} characters long. Its schema:"


class _OutOfBounds(Exception):
    pass


async def extract[T: BaseModel](
    page: str, schema: type[T], model: Model, question: str, max_length: int, max_total: int
) -> T:
    system = f"{SYSTEM_PROMPT}\n\n{_TASK.format(max_length)}\n{json.dumps(schema.model_json_schema())}"
    step = "The model's function"
    try:
        answer = model(system, f"{question}\n\n{page}".strip())
        text = await answer if inspect.isawaitable(answer) else answer
        step = "Reading the model's answer as JSON"
        data = json.loads(text[text.index("{") : text.rindex("}") + 1])  # models like to add a code fence
        bounded = json.dumps(_bounded(data, max_length), ensure_ascii=False)
        if len(bounded) > max_total:
            raise _OutOfBounds(f"The answer is longer than max_total, {max_total} characters.")
        step = "A validator of the schema"
        return schema.model_validate_json(bounded)
    except _OutOfBounds as error:
        problem = str(error)
    except ValidationError as error:
        # Deeper parts of a location may be keys that the page chose.
        named = {each["loc"][0] for each in error.errors() if each["loc"]}
        fields = [name for name, field in schema.model_fields.items() if {name, field.alias} & named]
        problem = f"The answer does not fit the schema{' in: ' if fields else ''}{', '.join(fields)}."
    except Exception as error:
        problem = f"{step} raised {type(error).__name__}."
    # Raised out here, so that it has no __context__: that error may quote the page.
    raise ExtractionError(problem)


def _bounded(data: Any, max_length: int) -> Any:
    if isinstance(data, dict):
        return {_bounded(key, max_length): _bounded(value, max_length) for key, value in data.items()}
    if isinstance(data, list):
        return [_bounded(item, max_length) for item in data]
    if not isinstance(data, str):
        return data
    if len(data) > max_length:
        raise _OutOfBounds(f"A string in the answer is longer than max_length, {max_length} characters.")
    return without_invisible(data)
