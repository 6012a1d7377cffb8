"""From callers' questions, on any thread, to their replies."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

from promptgraft.backbones.protocol import Backbone
from promptgraft.data.example import Question
from promptgraft.errors import InputError, first_line, suggest
from promptgraft.inference.predict import Pass, Prediction, passes_of
from promptgraft.inference.questions import given_question
from promptgraft.inference.saved_prompts import question_warnings
from promptgraft.progress import logger
from promptgraft.service.batcher import Batcher, Call
from promptgraft.service.loaded import LoadedPrompts, Served

MOST_WAITING = 1000  # Questions.
MOST_WAITING_CHARACTERS = 50_000_000
MOST_CHOICES = 200
_LONGEST_INPUT = 2  # Times max_input_tokens. Attention's cost grows with the square of it.
_MUCH_TEXT = 20_000  # Characters. Cutting more into windows is slow, so that has its own thread.
_KEYS = ("prompt", "question", "context", "choices", "candidate")
_REFRESH_SECONDS = 1.0


class QueueFullError(RuntimeError):
    pass


class Prepared(NamedTuple):
    served: Served
    question: Question
    passes: list[Pass]
    warnings: list[str]  # They can quote the question, so they are for its caller and for no log.


class Reply(NamedTuple):
    asked: Prepared
    prediction: Prediction


class Service:
    def __init__(
        self, prompts: LoadedPrompts, on_batch: Callable[[int], object] = lambda _: None
    ) -> None:
        self.prompts, self._batcher = prompts, Batcher(on_batch)
        self._short = ThreadPoolExecutor(2, "promptgraft-questions")
        self._long = ThreadPoolExecutor(1, "promptgraft-documents")
        self._lock, self._closed = threading.Lock(), threading.Event()
        self.waiting = self._characters = 0
        threading.Thread(target=self._watch, name="promptgraft-files", daemon=True).start()

    def submit(self, questions: Sequence[Mapping[str, Any]]) -> Future[list[Reply]]:
        """It returns at once. Cancelling the future drops what has not been read yet."""
        future: Future[list[Reply]] = Future()
        count, characters = len(questions), _characters_in(questions)
        with self._lock:
            if self._closed.is_set():
                raise InputError("These prompts have been closed. Load them again.")
            if (
                self.waiting + count > MOST_WAITING
                or self._characters + characters > MOST_WAITING_CHARACTERS
            ):
                raise QueueFullError(
                    f"The queue holds at most {MOST_WAITING:,} questions and "
                    f"{MOST_WAITING_CHARACTERS:,} characters. Try again shortly."
                )
            self.waiting, self._characters = self.waiting + count, self._characters + characters
            threads = self._long if characters > _MUCH_TEXT else self._short
            begun = threads.submit(self._begin, questions, future)
        # Until it has begun, even a cancelled call's text is still held.
        begun.add_done_callback(
            lambda _: future.add_done_callback(lambda _: self._leave(count, characters))
        )
        return future

    def close(self) -> None:
        """After answering all that was accepted."""
        with self._lock:
            self._closed.set()
        self._short.shutdown()
        self._long.shutdown()
        self._batcher.close()

    def _leave(self, questions: int, characters: int) -> None:
        with self._lock:
            self.waiting, self._characters = self.waiting - questions, self._characters - characters

    def _watch(self) -> None:
        trouble = ""
        while not self._closed.wait(_REFRESH_SECONDS):
            try:
                self.prompts.refresh()
                trouble = ""
            except OSError as error:
                if trouble != (trouble := first_line(error)):
                    logger.warning("The prompts cannot be listed, so all go on serving. %s", error)

    def _begin(self, questions: Sequence[Mapping[str, Any]], future: Future[list[Reply]]) -> None:
        prepared: list[Prepared] = []
        try:
            for given in questions:
                if future.cancelled():
                    return
                prepared.append(self._prepared(given))
        except Exception as error:
            if isinstance(error, InputError) and len(questions) > 1:
                error.args = (f"Question {len(prepared) + 1}: {error}",)
            with suppress(InvalidStateError):
                future.set_exception(error)
            return
        by_model: dict[Backbone, list[Prepared]] = {}
        for one in prepared:
            by_model.setdefault(one.served.model, []).append(one)
        calls = {model: _call(model, some) for model, some in by_model.items()}

        def gather(_: object = None) -> None:
            if future.done() or not all(call.future.done() for call in calls.values()):
                return
            with suppress(InvalidStateError):
                try:
                    found = {model: iter(call.future.result()) for model, call in calls.items()}
                    future.set_result([Reply(p, next(found[p.served.model])) for p in prepared])
                except Exception as error:
                    future.set_exception(error)

        for call in calls.values():
            call.future.add_done_callback(gather)
            future.add_done_callback(lambda _, part=call.future: part.cancel())  # type: ignore[misc]
            self._batcher.add(call)
        gather()  # An empty list has no call.

    def _prepared(self, given: Mapping[str, Any]) -> Prepared:
        if not isinstance(given, Mapping):
            raise InputError(f"Give an object with some of the keys {', '.join(_KEYS)}.")
        for key in given.keys() - _KEYS:
            raise InputError(f"There is no key {key[:100]!r}. {suggest(key[:100], _KEYS)}")
        name, choices = given.get("prompt"), given.get("choices")
        if not isinstance(name, str | None):
            raise InputError("Give the prompt's name as text.")
        if isinstance(choices, list | tuple) and len(choices) > MOST_CHOICES:
            raise InputError(f"There are {len(choices):,} choices. Give at most {MOST_CHOICES}.")
        served, texts = self.prompts.find(name), (given.get("question"), given.get("context"))
        choices = () if choices is None else choices
        question = given_question(served.prompt, *texts, choices, given.get("candidate"))
        predictor = served.predictor(question)
        predictor.encoder.wording.require_distinct_options([question])
        (passes,) = passes_of([(predictor, question)])
        _check_length(passes[0], question)
        warnings = question_warnings(served.prompt, predictor.encoder, [question])
        return Prepared(served, question, passes, warnings)


def _check_length(first: Pass, question: Question) -> None:
    """Only a context can be read in windows."""
    tokens, limit = max(map(len, first.read.inputs)), first.predictor.encoder.max_input_tokens
    loses_context = question.context and tokens >= limit and not first.read.context_shown
    if loses_context or tokens > _LONGEST_INPUT * limit:
        raise InputError(
            f"Without its context, the question has {tokens:,} tokens, and this prompt reads "
            f"{limit:,} at a time. Shorten it or its choices. Send a long text as the context."
        )


def _characters_in(questions: Sequence[object]) -> int:
    values = [value for one in questions if isinstance(one, Mapping) for value in one.values()]
    values += [item for value in values if isinstance(value, list | tuple) for item in value]
    return sum(len(value) for value in values if isinstance(value, str))


def _call(model: Backbone, prepared: Sequence[Prepared]) -> Call:
    requests = [(one.passes[0].predictor, one.question) for one in prepared]
    return Call(model, requests, [one.passes for one in prepared])
