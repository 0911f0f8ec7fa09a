"""What applies to a caller's jobs of one class on one queue. It is worked out once, not for each job."""

import re
from typing import TYPE_CHECKING

import msgspec

from bridge import names
from bridge.config.model import Config, JobClass
from bridge.errors import Problem, excerpt
from bridge.gateway.auth import Caller

if TYPE_CHECKING:
    from bridge.gateway.schemas import ArgsSchema

_MOST_CACHED = 10_000
_SAME_IN_RUBY = re.compile(r"^(?:::)?(?:Object::)*|(?:::)+$")


class Rule(msgspec.Struct, gc=False):
    queue: str
    routed: bool
    #: The entry up to its arguments.
    head: bytes = b""
    schema: ArgsSchema | None = None
    active_job: bool = False


class Rules:
    def __init__(self, config: Config, routed: frozenset[str]) -> None:
        self.cache: dict[tuple[Caller, str | None, str | None], Rule] = {}
        self._config = config
        self._routed = routed
        self._schemas: dict[str | None, ArgsSchema] = {}
        for pattern, job_class in config.classes.items():
            if job_class.schema:
                # A large library, so it is loaded only when used.
                from bridge.gateway import schemas

                self._schemas[pattern] = schemas.ArgsSchema(job_class.schema, f'classes."{pattern}".schema')

    def for_class(self, caller: Caller, class_name: str | None, queue: str | None) -> Rule:
        key = (caller, class_name, queue)
        if rule := self.cache.get(key):
            return rule
        if class_name is None:
            raise Problem.at("/class", "`class` is required")
        if not names.CLASS.fullmatch(class_name):
            raise Problem.at(
                "/class", f"`{excerpt(class_name)}` is not a valid class; use {names.CLASS_RULE}"
            )
        plain_name = _as_resque_reads(class_name)
        if plain_name.startswith(names.RESERVED_PREFIX) or plain_name == names.ACTIVE_JOB_WRAPPER:
            raise Problem.at("/class", f"the class {class_name} is reserved")
        # In another language, a dashed name may be a class of its own.
        named = class_name if class_name in self._config.classes else plain_name
        pattern = self._config.class_pattern(named) or self._config.class_pattern(class_name)
        job_class = JobClass() if pattern is None else self._config.classes[pattern]
        queue = _valid_queue(job_class.queue if queue is None else queue)
        caller.require_queue(queue)
        caller.require_class(class_name)
        head = entry_head(names.ACTIVE_JOB_WRAPPER if job_class.active_job else class_name)
        rule = Rule(queue, queue in self._routed, head, self._schemas.get(pattern), job_class.active_job)
        if len(self.cache) >= _MOST_CACHED:
            self.cache.clear()
        self.cache[key] = rule
        return rule

    def for_raw(self, caller: Caller, queue: str | None) -> Rule:
        queue = _valid_queue(queue)
        caller.require_queue(queue)
        if "*" not in caller.classes:
            raise Problem(403, 'raw entries need a token with classes = ["*"], since they may name any class')
        if queue not in self._config.raw_queues:
            raise Problem.at("/queue", f"the queue {queue} takes no raw entries; it is not in `raw_queues`")
        return Rule(queue, queue in self._routed)


def entry_head(class_name: str) -> bytes:
    return b'{"class":%b,"args":' % msgspec.json.encode(class_name)


def _as_resque_reads(class_name: str) -> str:
    """Resque takes send-mail, ::SendMail, SendMail:: and Object::SendMail all for SendMail."""
    if "-" in class_name:
        class_name = "".join(word.capitalize() for word in class_name.split("-"))
    return _SAME_IN_RUBY.sub("", class_name)


def _valid_queue(queue: str | None) -> str:
    if queue is None:
        raise Problem.at("/queue", "`queue` is required, since the class has none in the configuration")
    if not names.QUEUE.fullmatch(queue):
        raise Problem.at("/queue", f"`{excerpt(queue)}` is not a valid queue; use {names.QUEUE_RULE}")
    return queue
