import json
import signal
import subprocess

import pytest

from tests.harness.service import COMMAND, environment, run_command, to_toml
from tests.harness.waiting import until


@pytest.fixture
def enqueue(redis, tmp_path):
    classes = {"Count": {"queue": "q", "schema": {"items": {"type": "integer"}}}}
    (tmp_path / "bridge.toml").write_text(to_toml({"redis": redis.url, "classes": classes}))
    return lambda *arguments, **options: run_command("enqueue", *arguments, cwd=tmp_path, **options)


def line(number):
    return f'{{"class":"Count","args":[{number}]}}'


def test_one_job_keeps_its_values_and_prints_its_receipt(enqueue, redis):
    done = enqueue("mail", "Mail::Welcome", '[9007199254740993, 1.0, "é", {}]')

    assert json.loads(done.stdout) | {"id": ""} == {"id": "", "queue": "mail", "duplicate": False}
    assert enqueue("mail", "Bare").returncode == done.returncode == 0
    assert [entry.decode() for entry in redis.queue("mail")] == [
        '{"class":"Mail::Welcome","args":[9007199254740993,1.0,"é",{}]}',
        '{"class":"Bare","args":[]}',
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["q", "A", "22"], 1, "`args` must be an array"),
        (["q", "A", "['a']"], 1, "`args` is not valid JSON"),
        (["q", "Count", '[1, "2"]'], 1, "(at /args/1)"),
        (["q"], 2, "Give QUEUE CLASS"),
        (["q", "A", "--file", "jobs"], 2, "Give QUEUE CLASS"),
        (["--file", "absent"], 2, "cannot read absent: No such file"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(enqueue, redis, arguments, code, message):
    done = enqueue(*arguments)

    assert (done.returncode, done.stdout) == (code, "")
    assert message in done.stderr
    assert redis.queue("q") == []


def test_an_absent_redis_exits_1(enqueue, redis):
    redis.kill()
    done = enqueue("q", "A")

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("resque-bridge: ")
    assert "Redis" in done.stderr


def test_a_file_may_have_a_byte_order_mark_crlf_and_blank_lines(enqueue, redis, tmp_path):
    (tmp_path / "jobs").write_bytes(f"\ufeff\r\n{line(1)}\r\n \t\r\n\r\n{line(2)}".encode())

    done = enqueue("--file", "jobs")

    assert (done.returncode, done.stdout, done.stderr) == (0, "2 enqueued, 0 refused\n", "")
    assert redis.queue("q") == [line(1).encode(), line(2).encode()]


def test_each_bad_line_is_named_and_the_good_ones_go_in(enqueue, redis, tmp_path):
    bad = {
        b'{"class":': "the line is not valid JSON",
        b'{"class":"A","queue":"q","args":["\xfc"]}': "0xFC",
        b'{"clas":"A"}': "did you mean `class`?",
        b"[1]": "must be a JSON object",
        line('"x"').encode(): "schema",
        line("1," * 3_000_000 + "1").encode(): "the line is longer than",
    }
    (tmp_path / "jobs").write_bytes(b"\n".join([line(1).encode(), b"", *bad, line(2).encode()]))

    done = enqueue("--file", "jobs")

    assert (done.returncode, done.stdout) == (1, "2 enqueued, 6 refused\n")
    for number, (words, said) in enumerate(zip(bad.values(), done.stderr.splitlines(), strict=True), 3):
        assert said.startswith(f"jobs: line {number}: ")
        assert words in said
    assert redis.queue("q") == [line(1).encode(), line(2).encode()]


def test_a_json_array_is_refused_whole(enqueue, redis):
    done = enqueue("--file", "-", input=f"\n[\n{line(1)},\n{line(2)}\n]\n")

    assert (done.returncode, redis.queue("q")) == (2, [])
    assert "one job on each line" in done.stderr


def test_many_batches_from_standard_input_keep_their_order(enqueue, redis):
    lines = [line(number) for number in range(2500)]

    assert enqueue("--file", "-", input="\n".join(lines)).stdout == "2,500 enqueued, 0 refused\n"
    assert redis.queue("q") == [text.encode() for text in lines]


def test_a_file_with_idempotency_keys_can_be_sent_again(enqueue, redis):
    first, second = (json.dumps({"class": "Count", "idempotency_key": key}) for key in "ab")
    enqueue("--file", "-", input=first)

    assert (
        enqueue("--file", "-", input=f"{first}\n{second}").stdout == "1 enqueued, 0 refused, 1 already in\n"
    )
    assert len(redis.queue("q")) == 2


@pytest.mark.usefixtures("enqueue")
@pytest.mark.parametrize("cause", ["Redis dies", "Ctrl-C"])
def test_a_run_that_is_cut_short_says_where(redis, tmp_path, cause):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "enqueue", "--file", "-"]
    # A shell's background jobs ignore SIGINT, and children inherit that.
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), text=True, **pipes) as process:
        print(f"{line(1)}\n" * 1000 + "{}", file=process.stdin, flush=True)
        until(lambda: len(redis.queue("q")) == 1000)
        # More than a pipe holds, so it has the first batch's receipts once this is written.
        print("\n" * 200_000 + line(2), file=process.stdin, flush=True)
        redis.kill() if cause == "Redis dies" else process.send_signal(signal.SIGINT)
        out, errors = process.communicate(timeout=60)

    assert (process.returncode, out) == (1, "1,000 enqueued, 0 refused\n")
    assert "Lines 1001 to 201002 may or may not be in" in errors
