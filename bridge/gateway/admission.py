"""The one path by which jobs get in: checks each, writes its entry, and hands it to the store."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from bridge import names, values
from bridge.errors import Problem, excerpt
from bridge.gateway import active_job
from bridge.gateway.auth import Caller
from bridge.gateway.options import apply_options, valid_traceparent
from bridge.gateway.request import JobRequest, RawRequest
from bridge.gateway.rules import Rule, Rules, entry_head
from bridge.gateway.submission import Receipt, Submission, refuse_or_keep
from bridge.job import Marks, claims_tracking, inner_class
from bridge.store.store import Store
from bridge.store.writer import Run, Verdicts, Writer

if TYPE_CHECKING:
    from bridge.tracing import Tracing

_BATCH_BYTES = 4 << 20
#: Room for a request's other fields, around a job of the greatest size.
_ENVELOPE_BYTES = 16 << 10
_WRAPPER_HEAD = entry_head(names.ACTIVE_JOB_WRAPPER)
_encode = msgspec.json.Encoder().encode


class Admission:
    def __init__(self, store: Store, tracing: Tracing | None = None) -> None:
        self.writer = Writer(store)
        self.max_request_bytes = max(_BATCH_BYTES, store.config.max_job_bytes + _ENVELOPE_BYTES)
        self.draining = False
        self._store = store
        self._config = store.config
        self._rules = Rules(store.config, store.routed_queues)
        self._tracing = tracing
        self._ids = names.job_ids()

    def check_open(self) -> None:
        if self.draining:
            raise Problem(503, "this process is shutting down; send it again")

    def count_refusal(self, problem: Problem) -> None:
        """For a request that was refused before it got as far as `submit`."""
        self._store.tally.refused[problem.status] += 1

    def submit(
        self,
        caller: Caller,
        requests: Sequence[JobRequest | Problem],
        traceparent: str | None = None,
        batch: bool = False,
        partial: bool = False,
    ) -> Submission:
        """Raises a Problem if nothing is to be written. A request may be a problem already."""
        places: list[Receipt | Problem] = []
        runs: list[Run] = []
        entries: list[bytes] = []
        spans: list[Any] = []
        open_run: Run | None = None
        traceparent = traceparent and valid_traceparent(traceparent)
        for request, job_id in zip(requests, self._ids, strict=False):
            if isinstance(request, Problem):
                places.append(request)
                continue
            try:
                queue, entry, run = self._admit(caller, request, job_id, traceparent, spans)
            except Problem as problem:
                places.append(problem)
                continue
            places.append(Receipt(job_id, queue))
            entries.append(entry)
            if run is not None:
                runs.append(run)
                open_run = None
            elif open_run is not None and open_run.queue == queue:
                open_run.count += 1
            else:
                runs.append(open_run := Run(queue))
        tally = self._store.tally
        if len(entries) < len(places) and not partial:
            refuse_or_keep(places, partial, batch, tally)
        written = self.writer.write(runs, entries, atomic=not partial and len(entries) > 1)
        if spans:
            written.add_done_callback(lambda _: self._end_spans(spans, written))
        return Submission(places, len(entries), partial, batch, tally, written)

    def _admit(
        self, caller: Caller, request: JobRequest, job_id: str, traceparent: str | None, spans: list[Any]
    ) -> tuple[str, bytes, Run | None]:
        """The job's queue and entry, and how to write it if it has options."""
        if type(request) is RawRequest:
            return self._admit_raw(caller, request, job_id)
        text = bytes(request.args)
        try:
            args, value = values.clean(text, values.MAX_DEPTH)
        except ValueError as error:
            raise _bad_json("args", error) from None
        if type(value) is not list:
            if value is not None:
                raise Problem.at("/args", '`args` must be an array, such as [22] or [{"id": 22}]')
            args, value = b"[]", []

        rule = self._rules.cache.get((caller, request.class_name, request.queue))
        if rule is None:
            rule, value = self._find_rule(caller, request, args, value)
        if rule.schema:
            rule.schema.check(value, len(args))
        content = args
        if rule.active_job or request.kwargs:
            args, content = self._with_keywords(request, rule, job_id, args)

        if request.traceparent:
            traceparent = valid_traceparent(request.traceparent) or traceparent
        if self._tracing:
            span, traceparent = self._tracing.enqueuing(rule.queue, job_id, traceparent)
            spans.append(span)
        run = marks = None
        if not (
            request.idempotency_key is request.delay is request.run_at is request.ttl is request.expires_at
            is request.max_attempts is request.track is request.idempotency_window is None
        ):  # fmt: skip
            marks = Marks(None, None, traceparent, False, job_id)
            run = apply_options(request, rule, caller, content, marks, self._config, self._store.server.now())
        if rule.routed:
            marks = marks or Marks(None, None, traceparent, False, job_id)
            entry = b'%b%b,"bridge":%b}' % (rule.head, args, _encode(marks))
        else:
            entry = b"%b%b}" % (rule.head, args)
        if len(entry) > self._config.max_job_bytes:
            raise self._too_large(entry, "/args")
        return rule.queue, entry, run

    def _admit_raw(self, caller: Caller, request: RawRequest, job_id: str) -> tuple[str, bytes, Run]:
        rule = self._rules.for_raw(caller, request.queue)
        if request.class_name or request.kwargs or bytes(request.args) != b"[]":
            raise Problem.at("/raw", "give `raw` or a class with arguments, not both")
        if len(request.raw) > self._config.max_job_bytes:
            raise self._too_large(request.raw, "/raw")
        if rule.routed and claims_tracking(request.raw):
            raise Problem.at(
                "/raw", "a raw entry may not pose as a tracked job, whose record it would change"
            )
        now = self._store.server.now()
        run = apply_options(request, rule, caller, request.raw, Marks(id=job_id), self._config, now)
        return rule.queue, request.raw, run

    def _find_rule(self, caller: Caller, request: JobRequest, args: bytes, value: Any) -> tuple[Rule, Any]:
        """The rule, and the arguments that its schema applies to."""
        if request.class_name != names.ACTIVE_JOB_WRAPPER:
            return self._rules.for_class(caller, request.class_name, request.queue), value
        if (inner := inner_class(args)) is None:
            raise Problem.at(
                "/args/0/job_class", "Active Job's wrapper needs one argument, with a valid `job_class`"
            )
        rule = self._rules.for_class(caller, inner, request.queue)
        # Active Job's own retries go to this queue.
        if (again_on := value[0].get("queue_name")) is not None:
            caller.require_queue(excerpt(again_on, 201))
        return Rule(rule.queue, rule.routed, _WRAPPER_HEAD, rule.schema), active_job.plain_arguments(value)

    def _with_keywords(
        self, request: JobRequest, rule: Rule, job_id: str, args: bytes
    ) -> tuple[bytes, bytes]:
        """The entry's arguments, and what the caller gave for them."""
        try:
            text, value = values.clean(bytes(request.kwargs) or b"null", values.MAX_DEPTH)
        except ValueError as error:
            raise _bad_json("kwargs", error) from None
        if not rule.active_job:
            if value is None:
                return args, args
            raise Problem.at("/kwargs", "`kwargs` is only for classes with `active_job = true`")
        if not isinstance(value, dict | None):
            raise Problem.at("/kwargs", '`kwargs` must be an object, such as {"urgent": true}')
        class_name, now = request.class_name or "", self._store.server.now()
        wrapped = active_job.wrap(class_name, rule.queue, job_id, args, (text, value), now)
        return wrapped, args + text if value else args

    def _too_large(self, entry: bytes, pointer: str) -> Problem:
        limit = self._config.max_job_bytes
        return Problem.at(pointer, f"the job has {len(entry):,} bytes, and max_job_bytes is {limit:,}", 413)

    def _end_spans(self, spans: list[Any], written: asyncio.Future[Verdicts]) -> None:
        assert self._tracing
        error = None if written.cancelled() else written.exception()
        for span in spans:
            self._tracing.enqueued(span, str(error) if error else None)


def _bad_json(name: str, error: ValueError) -> Problem:
    return Problem.at(f"/{name}", f"`{name}` {error}", 400 if isinstance(error, values.NotJSON) else 422)
