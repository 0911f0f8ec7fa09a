"""A request's jobs on their way to Redis, and the receipts that come of it."""

import asyncio
import contextlib
from collections.abc import Sequence

import msgspec

from bridge.errors import Problem, RedisUnavailableError
from bridge.store import writer
from bridge.tally import Tally

_MOST_ERRORS = 100


class Receipt(msgspec.Struct, gc=False):
    id: str
    queue: str
    duplicate: bool = False


class Submission(msgspec.Struct):
    #: One for each job of the request.
    places: list[Receipt | Problem]
    #: How many of them went to Redis.
    sent: int
    partial: bool
    batch: bool
    tally: Tally
    written: asyncio.Future[writer.Verdicts]

    async def wait(self) -> list[Receipt | Problem]:
        with contextlib.suppress(RedisUnavailableError):
            await self.written
        return self.receipts()

    def receipts(self) -> list[Receipt | Problem]:
        """Call once `written` is done. Only a partial batch holds problems; otherwise this raises one."""
        places = self.places
        try:
            verdicts = self.written.result()
        except RedisUnavailableError as error:
            self.tally.refused[503] += len(places)
            raise Problem(503, f"{error}; send it again, with the same idempotency key") from None
        if not verdicts and self.sent == len(places):
            return places
        sent = [(index, place) for index, place in enumerate(places) if isinstance(place, Receipt)]
        for position, verdict in verdicts.items():
            index, receipt = sent[position]
            places[index] = _judge(receipt, verdict)
        return refuse_or_keep(places, self.partial, self.batch, self.tally)


def refuse_or_keep(
    places: Sequence[Receipt | Problem], partial: bool, batch: bool, tally: Tally
) -> list[Receipt | Problem]:
    """Points each problem at its job. Unless the batch is partial, raises one that stands for them all."""
    kept = [p.under(f"/jobs/{n}") if batch and isinstance(p, Problem) else p for n, p in enumerate(places)]
    problems = [(index, place) for index, place in enumerate(kept) if isinstance(place, Problem)]
    if partial or not problems:
        for _, problem in problems:
            tally.refused[problem.status] += 1
        return kept
    # A fault that sending again cannot mend comes first.
    index, first = min(problems, key=lambda item: item[1].retry_after is not None)
    tally.refused[first.status] += len(kept)
    if not batch:
        raise first
    errors = [error for _, problem in problems for error in problem.errors][:_MOST_ERRORS]
    raise Problem(first.status, f"job {index}: {first.detail} (no job of the batch was taken)", errors)


def _judge(receipt: Receipt, verdict: str) -> Receipt | Problem:
    match verdict:
        case writer.CONFLICT:
            return Problem.at("/idempotency_key", "this idempotency key was used for another request", 409)
        case writer.FULL:
            return Problem(429, f"the queue {receipt.queue} has reached max_queue_length")
        case writer.WRONG_TYPE:
            return Problem(503, f"a Redis key of the queue {receipt.queue} has the wrong type")
    return Receipt(verdict, receipt.queue, duplicate=True)
