"""Putting questions to a model, local or served. Each reply is stored as it arrives, so none is paid for twice."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline_lib.language.prompts import Question, Reply
from pipeline_lib.language.settings import WriterSettings
from pipeline_lib.runtime.fleet import spread
from pipeline_lib.runtime.hub import ModelFiles, locate_model
from pipeline_lib.runtime.machine import MachineSettings
from pipeline_lib.runtime.progress import Advance, progress
from pipeline_lib.storage.store import Store, key_of
from pipeline_lib.storage.versions import version_of

if TYPE_CHECKING:
    from pipeline_lib.language.local_writer import LocalWriter

KIND = "replies"


@dataclass
class Asker:
    settings: WriterSettings
    store: Store
    models_base: Path
    frames: int
    """With each question."""

    def key(self, *question: Any) -> str:
        return key_of(self._writer_key, question)

    def reply(self, key: str) -> Reply | None:
        stored = self.store.get_json(KIND, key)
        return Reply(**stored) if isinstance(stored, dict) and set(stored) == {"text", "refused"} else None

    def ask(self, questions: Sequence[Question], machine: MachineSettings, description: str) -> dict[str, str]:
        """Returns, by key, why a question got no reply."""
        if not questions:
            return {}
        with progress(description, len(questions)) as advance:
            if not self.settings.endpoint:
                return dict(spread(self._local, questions, machine, advance))
            from pipeline_lib.language.endpoint import EndpointWriter

            failures = {}
            for question, outcome in EndpointWriter(self.settings, machine).answer(questions):
                if isinstance(outcome, Reply):
                    self.store.put_json(KIND, question.key, asdict(outcome))
                else:
                    failures[question.key] = outcome
                advance(1)
            return failures

    def release(self) -> None:
        """Frees a local model's memory."""
        vars(self).pop("_local", None)

    @cached_property
    def _files(self) -> ModelFiles:
        assert self.settings.model
        return locate_model(self.settings.model, self.models_base)

    @cached_property
    def _local(self) -> "_LocalWriting":
        return _LocalWriting(self._files, self.store, self.settings.max_new_tokens, self.frames)

    @cached_property
    def _writer_key(self) -> str:
        """A server's address is left out: on a cluster it changes with every job."""
        kind = "served_replies" if self.settings.endpoint else "local_replies"
        model = self.settings.model if self.settings.endpoint else self._files.revision
        return key_of(model, self.settings.max_new_tokens, version_of(kind, kind))


@dataclass
class _LocalWriting:
    files: ModelFiles
    store: Store
    max_new_tokens: int
    frames: int
    writer: "LocalWriter | None" = None

    def __call__(self, questions: Sequence[Question], machine: MachineSettings, advance: Advance) -> list[Any]:
        from pipeline_lib.language.local_writer import LocalWriter
        from pipeline_lib.runtime.devices import choose_device

        if self.writer is None:
            device, batch_size = choose_device(machine.device), max(1, machine.batch_size // max(1, self.frames))
            self.writer = LocalWriter(self.files, device, self.max_new_tokens, batch_size, sees=self.frames > 0)
        open_questions = [question for question in questions if self.store.get_json(KIND, question.key) is None]
        for question, reply in self.writer.answer(open_questions):
            self.store.put_json(KIND, question.key, asdict(reply))
            advance(1)
        return []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"writer": None}  # each process loads its own
