"""What both listeners allow a request. Times are in seconds."""

HEAD_BYTES = 16 << 10
HEAD_TIME = 10.0
BODY_TIME = 30.0
