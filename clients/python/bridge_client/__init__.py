"""Submit Resque jobs through resque-bridge, and perform the jobs that it forwards."""

from .blocking import Client
from .client import AsyncClient
from .errors import (
    AttemptOverError,
    BridgeError,
    ConflictError,
    FieldError,
    ForbiddenError,
    InvalidError,
    NotFoundError,
    QueueFullError,
    UnauthorizedError,
    UnavailableError,
)
from .job import Job, JobOptions, JobState, JobStatus, Receipt
from .outcome import PENDING, Abort, Expired, Retry
from .transport import Tls
from .worker.asgi import AsgiApp
from .worker.delivery import Delivery
from .worker.worker import Worker

__all__ = [
    "PENDING",
    "Abort",
    "AsgiApp",
    "AsyncClient",
    "AttemptOverError",
    "BridgeError",
    "Client",
    "ConflictError",
    "Delivery",
    "Expired",
    "FieldError",
    "ForbiddenError",
    "InvalidError",
    "Job",
    "JobOptions",
    "JobState",
    "JobStatus",
    "NotFoundError",
    "QueueFullError",
    "Receipt",
    "Retry",
    "Tls",
    "UnauthorizedError",
    "UnavailableError",
    "Worker",
]
