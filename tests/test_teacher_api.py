"""The API teacher against every way in which a server, the network or the machine can fail."""

import json
import os
import pickle
import random
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from mock_teacher import FAILURES, MockTeacher, Response, chain, completion, good
from test_builders import OPTIONS, ROOT, build, isolated, parse, reasons, texts, trees  # noqa: F401

import build_cot_answers
import build_counterfactual
from case.config import DEEPSEEK_URL, public_flags
from case.records import CaseError, digest
from case.teachers import api

KEY = "sk-secret/0123456789"
CACHE = Path("out.pkl.replies/0.jsonl")


def ask(teacher, *argv):
    return build(build_cot_answers, "--base_url", teacher.url, *argv)


def start(script, teacher, **options):
    argv = ["--dataset_path", "table.jsonl", "--output_path", "out.pkl", "--base_url", teacher.url]
    command = [sys.executable, ROOT / f"{script.__name__}.py", *argv, "--concurrency", "3"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def stored():
    lines = CACHE.read_text().split("\n")[:-1] if CACHE.exists() else []
    return [json.loads(line)[1] for line in lines]


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failure_is_tried_again_and_never_cached(failure):
    trees(1)
    with MockTeacher(lambda request: good(request) if request.number else FAILURES[failure](request)) as teacher:
        stage = ask(teacher, "--teacher_timeout", "0.5")
    assert texts(stage) == {"q0": chain(teacher.requests[0])}
    [record] = stored()
    assert record["format"] == 2
    assert record["reply"]["text"] == f"{texts(stage)['q0']}\nAnswer: A"
    assert (record["reply"]["model"], record["reply"]["system_fingerprint"]) == ("mock-1", "fp_mock")


def test_a_thousand_questions_survive_a_teacher_that_fails_three_times_in_ten():
    bad = [
        *FAILURES.values(),
        lambda request: completion(f"BAD, as this is flawed.\nAnswer: {request.target[0]}"),
        lambda request: completion(f"BAD.\nAnswer: {'B' if request.target[0] == 'A' else 'A'}"),
    ]

    def respond(request):
        rng = random.Random(f"{request.prompt}{request.repeat}")
        return rng.choice(bad)(request) if rng.random() < 0.3 else good(request)

    trees(500, 500)
    with MockTeacher(respond) as teacher:
        stage = build(
            build_counterfactual, "--base_url", teacher.url, "--teacher_timeout", "1.5", "--concurrency", "32"
        )
    assert len(teacher.requests) > 1350
    assert len(stage["rows"]) == 1000
    for row in stage["rows"]:
        assert row["chain"].startswith("Clue") and row["chain"].endswith(f"{OPTIONS[row['target']]}.")
        assert row["target"] != int(row["id"][1:]) % 4


def test_a_question_lost_to_the_server_is_not_dropped():
    trees(4)
    with MockTeacher(lambda r: FAILURES["503"](r) if "number 2?" in r.prompt else good(r)) as teacher:
        with pytest.raises(CaseError, match=r"1 of 4 questions.*503.*run the command again"):
            ask(teacher)
        assert len(teacher.requests) == 3 + api.TRIES
        assert not Path("out.pkl").exists()
        teacher.respond = good
        assert len(ask(teacher)["rows"]) == 4
        assert len(teacher.requests) == 4 + api.TRIES


@pytest.mark.parametrize(
    ("respond", "reason"),
    [(FAILURES["length"], "cut off"), (FAILURES["content_filter"], "filter"), (lambda _: Response("long", 400), "400")],
)
def test_a_request_that_always_fails_is_dropped_until_the_next_run(respond, reason):
    trees(3)
    with MockTeacher(lambda r: respond(r) if "number 2?" in r.prompt else good(r)) as teacher:
        assert reason in reasons(ask(teacher))["q2"]
        teacher.respond = good
        assert not reasons(ask(teacher))


@pytest.mark.parametrize(("status", "most"), [(401, 2), (402, 2), (403, 2), (404, 2), (400, 12), (500, 12 * api.TRIES)])
def test_a_hopeless_run_stops_early(status, most):
    trees(200)
    with MockTeacher(lambda _: Response({}, status)) as teacher, pytest.raises(CaseError, match=f"HTTP {status}"):
        ask(teacher, "--concurrency", "2")
    assert len(teacher.requests) <= most


def test_a_server_that_is_not_there_is_named():
    trees(1)
    with MockTeacher() as teacher:
        pass
    with pytest.raises(CaseError, match=f"Cannot reach {teacher.url}"):
        ask(teacher)


def test_retry_after_is_honoured(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(api.asyncio, "sleep", sleep)
    trees(1)
    with MockTeacher(lambda r: good(r) if r.number else Response({}, 429, (("Retry-After", "7"),))) as teacher:
        ask(teacher)
    assert waits == [7]


def test_as_many_requests_as_allowed_are_in_flight():
    trees(10)
    together = threading.Barrier(5, timeout=30)
    arrived = []

    def respond(request):
        if together.wait() == 0:
            arrived.append(len(teacher.requests))
        together.wait()
        return good(request)

    with MockTeacher(respond) as teacher:
        ask(teacher, "--concurrency", "5")
    assert arrived == [5, 10]


def test_a_change_of_model_behind_the_name_is_reported(capsys):
    trees(2)
    with MockTeacher(lambda r: completion(f"Hm.\nAnswer: {r.target[0]}", model=f"v{r.number}")) as teacher:
        assert ask(teacher)["meta"]["versions"] == [("v0", "fp_mock"), ("v1", "fp_mock")]
    assert "more than one model" in capsys.readouterr().out


def test_a_newer_cache_is_refused():
    trees(1)
    CACHE.parent.mkdir()
    CACHE.write_text('["k", {"format": 99}]\n')
    with MockTeacher() as teacher, pytest.raises(CaseError, match="has format 99"):
        ask(teacher)


@pytest.mark.parametrize("argv", [(), ("--deepseek_api_key", KEY)])
def test_no_ambient_key_or_header_is_sent(monkeypatch, argv):
    for name in ("DEEPSEEK_API_KEY", "OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Extra: ambient\nAuthorization: Bearer ambient")
    trees(1)
    with MockTeacher() as teacher, MockTeacher() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        ask(teacher, *argv)
    [request] = teacher.requests
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == (f"Bearer {KEY}" if argv else None)
    assert "ambient" not in str(request.headers) and "thinking" not in request.body and not proxy.requests


@pytest.mark.parametrize(
    ("url", "is_deepseek"),
    [
        (DEEPSEEK_URL, True),
        ("https://API.deepseek.com:443/v1/", True),
        ("http://api.deepseek.com", False),
        ("https://api.deepseek.com:8443", False),
        ("https://api.deepseek.com.invalid", False),
        ("https://api.deepseek.com@host.invalid", False),
    ],
)
def test_deepseeks_key_and_thinking_switch_are_for_its_host_alone(monkeypatch, url, is_deepseek):
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    writer = api.ApiWriter(parse("--base_url", url).teacher)  # connects to nothing
    assert writer.key == (KEY if is_deepseek else "")
    assert writer.body.get("thinking") == ({"type": "disabled"} if is_deepseek else None)


def test_a_missing_or_broken_key_is_reported_before_any_request():
    trees(1)
    with pytest.raises(CaseError, match="needs a key"):
        build(build_cot_answers)
    with MockTeacher() as teacher, pytest.raises(CaseError, match="line break"):
        ask(teacher, "--deepseek_api_key", f"{KEY}\n{KEY}")


def test_a_redirect_is_not_followed():
    trees(1)
    with (
        MockTeacher() as elsewhere,
        MockTeacher(lambda _: Response({}, 307, (("Location", elsewhere.url),))) as teacher,
        pytest.raises(CaseError, match="HTTP 307"),
    ):
        ask(teacher, "--deepseek_api_key", KEY)
    assert not elsewhere.requests


@pytest.mark.parametrize(
    "echo",
    [
        Response(json.dumps({"error": KEY}).replace("/", "\\/").encode(), 401),
        Response({"error": KEY}, 400),
        Response(f"{'.' * 180}{KEY}".encode(), 500),
        completion(f"Your key is {KEY}.\nAnswer: B", model=KEY),
        completion("Hm.", finish_reason=KEY),
    ],
)
def test_an_echoed_key_is_in_no_file_or_message(echo, capsys):
    trees(2)
    with MockTeacher(lambda request: echo if "number 1?" in request.prompt else good(request)) as teacher:
        try:
            assert list(texts(ask(teacher, "--deepseek_api_key", KEY))) == ["q0"]
        except CaseError as error:
            print(error)
    seen = "".join(capsys.readouterr()).encode() + b"".join(p.read_bytes() for p in Path().rglob("*") if p.is_file())
    assert b"[hidden]" in seen and b"sk-secret" not in seen


def test_a_urls_credentials_are_in_no_record_or_message(monkeypatch, capsys):
    trees(1)
    with MockTeacher() as teacher:
        monkeypatch.setenv("CASE_BASE_URL", teacher.url.replace("//", "//me:secret1@") + "?token=secret2")
        stage = build(build_cot_answers)
    assert teacher.requests[0].path == "/v1/chat/completions?token=secret2"
    public = public_flags(parse("--deepseek_api_key", KEY, "--counterfactual_path", "x.pkl"))
    assert (public["base_url"], public["counterfactual_path"]) == (teacher.url, "x.pkl")
    for argv in (["--help"], ["--base_url", "me:secret3@host"]):
        with pytest.raises(SystemExit):
            parse(*argv)
    assert "secret" not in f"{stage}{json.dumps(public)}{capsys.readouterr()}"


def needs_a_second_wording(request):
    return completion(chain(request)) if "Argue for A" in request.prompt else good(request)


@pytest.mark.parametrize("script", [build_cot_answers, build_counterfactual])
def test_a_killed_builder_resumes_and_repeats_no_stored_call(script):
    trees(24, 6)

    def opening(request):
        return f"Yes to {digest(request.prompt)}" if request.checks else chain(request)

    def respond(request):
        if request.number == kill_at:
            run.kill()
        return completion(opening(request)) if request.checks else needs_a_second_wording(request)

    with MockTeacher(needs_a_second_wording) as teacher:
        expected = build(script, "--base_url", teacher.url, output="whole.pkl")
        teacher.respond = respond
        for more in (0, 9, 14, None):
            paid = {record["reply"]["text"].partition("\n")[0] for record in stored()}
            first = len(teacher.requests)
            kill_at = None if more is None else first + more
            run = start(script, teacher)
            run.communicate()
            assert run.returncode == (0 if more is None else -signal.SIGKILL)
            assert paid.isdisjoint(map(opening, teacher.requests[first:]))
            with CACHE.open("a") as file:
                file.write('["half a line')
    assert paid and pickle.loads(Path("out.pkl").read_bytes()) == expected


def test_ctrl_c_and_a_full_disk_end_with_a_clear_message():
    trees(40)

    def interrupt(request):
        if request.number == 5:
            os.kill(run.pid, signal.SIGINT)
        return good(request) if request.number < 5 else FAILURES["keep-alive for ever"](request)

    def after_progress(missing):
        lines = run.communicate()[1].strip().splitlines()
        assert lines[0].startswith("Asking the teacher") and f"0/{missing} " in lines[0]  # a log file shows it too
        return "\n".join(line for line in lines if line and not line.startswith("Asking the teacher"))

    with MockTeacher(interrupt) as teacher:
        run = start(build_cot_answers, teacher, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        message = after_progress(40)
        assert run.returncode == 130 and message.startswith("Interrupted") and "Traceback" not in message
        teacher.respond, missing = good, 40 - len(stored())
        run = start(
            build_cot_answers, teacher, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000,) * 2)
        )
        message = after_progress(missing)
        assert run.returncode == 1 and message.startswith("error: The disk is full") and "Traceback" not in message
        assert stored() and len(ask(teacher)["rows"]) == 40
