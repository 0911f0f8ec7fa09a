"""The dashboard, in headless Chromium against the real service."""

import contextlib
import json
import os
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.harness.ports import free_port
from tests.harness.redis_server import RedisServer
from tests.harness.service import Bridge
from tests.harness.waiting import until_async

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=30_000)

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
ADMIN, APP = "admin-0123456789abcdef0123456789", "app-0123456789abcdef0123456789ab"
TOKENS = {
    "ops": {"token": ADMIN, "queues": ["*"], "classes": ["*"], "admin": True},
    "app": {"token": APP, "queues": ["*"], "classes": ["*"]},
}
JOB = b'{"class":"Thumb","args":[1]}'
SLOW_RETRY = {"first": "1h", "max": "1h"}
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no Chromium on PATH")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Any script error or console message, CSP violations among them, fails the test.

    Chromium logs each refused request too; a test names those that it means to cause in `page.expected`.
    """
    async with await browser.new_context(locale="en-GB", timezone_id="UTC") as context:
        page = await context.new_page()
        page.expected = []
        messages = []
        page.on("console", lambda message: messages.append(message.text))
        page.on("pageerror", lambda error: messages.append(str(error)))
        yield page
    assert [text for text in messages if not any(part in text for part in page.expected)] == []


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    with contextlib.ExitStack() as exits:
        redis = RedisServer(folder / "redis")
        exits.callback(redis.kill)
        bridge = Bridge(folder, {"redis": redis.url, "anonymous": True, "grpc": False}, "gateway")
        exits.callback(bridge.close)
        bridge.redis = redis
        yield bridge


@pytest.fixture
def site(shared):
    """An anonymous service with no routes, and an empty `site.redis`."""
    shared.redis.client.flushall()
    return shared


def failure(class_name="Mail", args="[]", **fields):
    entry = {
        "failed_at": "2026/03/04 05:06:07 UTC",
        "exception": "Timeout::Error",
        "error": "too slow",
        "backtrace": ["app/mail.rb:7"],
        "worker": "host:1:mail",
        "queue": "mail",
    }
    return f'{json.dumps(entry | fields)[:-1]},"payload":{{"class":{json.dumps(class_name)},"args":{args}}}}}'


async def open_failed(page, site, *entries):
    site.redis.client.rpush("resque:failed", *entries)
    await page.goto(f"{site.url}/#/failed")
    await expect(rows(page, "failed").first).to_be_visible()


def rows(page, table):
    return page.locator(f"#{table} tbody tr")


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def sign_in(page, token):
    await page.get_by_label("Admin token").fill(token)
    await page.keyboard.press("Enter")


async def test_files_come_with_a_strict_policy_and_can_be_revalidated(site):
    for path in ("/", "/static/main.js", "/static/base.css"):
        reply = site.http.get(path)
        policy = reply.headers["content-security-policy"]
        assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(policy.split("; "))
        assert not re.search(r"unsafe|\*|:", policy)
        assert site.http.get(path, headers={"if-none-match": reply.headers["etag"]}).status_code == 304
    for path in ("/static/nothing.js", "/static/..%2Fdashboard.py"):
        assert site.http.get(path).status_code == 404


async def test_an_empty_service_shows_each_page_and_loads_only_from_itself(page, site):
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    await page.goto(site.url)
    await expect(page.get_by_text("No routes are configured")).to_be_visible()
    await page.get_by_role("link", name="Queues").click()
    await expect(page.get_by_text("There are no queues yet.")).to_be_visible()
    await page.get_by_role("link", name="Failed").click()
    await expect(page.get_by_text("No failed jobs.")).to_be_visible()
    await expect(button(page, "Delete all…")).to_be_disabled()
    await expect(button(page, "Sign out")).to_be_hidden()
    assert {address.split("/")[2] for address in addresses} == {site.address}


async def test_only_an_admin_token_signs_in_and_it_stays_in_the_tab(page, serve):
    page.expected = ["status of 401", "status of 403"]
    bridge = serve(tokens=TOKENS)
    await page.goto(bridge.url)
    for token, refusal in [("wrong…✓", "not known"), (APP, "admin = true")]:
        await sign_in(page, token)
        await expect(page.locator("#sign-in-error")).to_contain_text(refusal)
        await expect(page.get_by_role("navigation")).to_be_hidden()
        assert await page.evaluate("sessionStorage.length") == 0

    await sign_in(page, f" Bearer {ADMIN} ")
    await expect(page.get_by_role("heading", name="Routes")).to_be_visible()
    await page.reload()
    await expect(page.get_by_role("heading", name="Routes")).to_be_visible()
    assert await page.evaluate("[Object.values(sessionStorage), localStorage.length]") == [[ADMIN], 0]
    assert await page.context.cookies() == []
    assert ADMIN not in page.url

    await button(page, "Sign out").click()
    await expect(page.get_by_label("Admin token")).to_be_focused()
    assert await page.evaluate("sessionStorage.length") == 0


async def test_another_site_can_neither_act_nor_read_nor_frame(page, site, tmp_path, exits):
    # The 404 is for the icon of the refusal, which the form opens as a page.
    page.expected = ["status of 403", "status of 404", "CORS policy", "net::ERR_", "frame-ancestors"]
    site.redis.client.rpush("resque:failed", failure())
    # As text/plain, the form's one field makes a valid JSON body.
    (tmp_path / "index.html").write_text(f"""<link rel="icon" href="data:,">
        <iframe src="{site.url}/"></iframe>
        <form method="post" enctype="text/plain" action="{site.url}/v1/admin/failed/delete">
        <input name='{{"queue": "[m' value=']ail"}}'><button>Send</button></form>""")
    other = ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    exits.enter_context(other)
    threading.Thread(target=other.serve_forever, args=(0.02,), daemon=True).start()
    exits.callback(other.shutdown)

    async with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        await page.goto(f"http://127.0.0.1:{other.server_port}/")
    assert await page.frames[1].locator(".brand").count() == 0
    read = "url => fetch(url).then(reply => reply.text(), error => error.name)"
    assert await page.evaluate(read, f"{site.url}/v1/admin/failed") == "TypeError"
    async with page.expect_response("**/failed/delete") as sent:
        await button(page, "Send").click()
    response = await sent.value
    assert response.status == 403
    assert len(site.redis.failed()) == 1

    # The same body does delete when no other site sends it.
    site.http.post("/v1/admin/failed/delete", content=response.request.post_data)
    assert site.redis.failed() == []


async def test_markup_in_job_text_stays_text(page, site):
    site.redis.push(MARKUP, JOB)
    fields = dict.fromkeys(("exception", "error", "worker", "queue"), MARKUP)
    await open_failed(page, site, failure(MARKUP, json.dumps([MARKUP]), backtrace=[MARKUP], **fields))
    injected = page.locator("main img, dialog img, body script, #notices img")

    await page.get_by_role("link", name="Queues").click()
    await expect(rows(page, "queues")).to_contain_text(MARKUP)
    await rows(page, "queues").get_by_role("link").click()
    await expect(page.get_by_label("Queue", exact=True)).to_have_value(MARKUP)
    await expect(rows(page, "failed").locator("strong, small").filter(has_text=MARKUP)).to_have_count(3)

    await rows(page, "failed").get_by_role("button").first.click()
    dialog = page.get_by_role("dialog")
    await expect(dialog.locator("pre")).to_contain_text([MARKUP, json.dumps(MARKUP), MARKUP])
    assert await injected.count() == 0
    await page.keyboard.press("Escape")
    await button(page, "Delete matching…").click()
    await expect(dialog).to_contain_text(MARKUP)
    assert await injected.count() == 0
    assert await page.title() == "Failed jobs · resque-bridge"


async def test_details_show_long_texts_whole_and_values_unchanged(page, site):
    args = r'[9007199254740993,1.0,[],{},{"2":"a, \"b\": [c]","1":null}]'
    backtrace = [f"app/mail.rb:{n}" for n in range(100)]
    await open_failed(page, site, failure(args=args, error="x" * 5000 + " the end", backtrace=backtrace))
    await button(page, "Mail").click()
    error, payload, trace = [page.get_by_role("dialog").locator("pre").nth(n) for n in range(3)]
    await expect(error).to_have_text(f"Timeout::Error: {'x' * 5000} the end")
    assert await trace.text_content() == "\n".join(backtrace)
    shown = await payload.text_content()
    assert "\n    9007199254740993,\n    1.0,\n    [],\n    {},\n" in shown
    assert '{\n      "2": "a, \\"b\\": [c]",\n      "1": null\n    }' in shown


async def test_an_unreadable_entry_is_shown_and_can_only_be_deleted(page, site):
    page.expected = ["status of 409"]
    await open_failed(page, site, b'{"cut off \xff')
    await expect(rows(page, "failed")).to_contain_text("not readable JSON")
    await rows(page, "failed").get_by_role("button", name="Retry").click()
    await expect(page.locator("#notices")).to_contain_text("can only be deleted")
    await rows(page, "failed").get_by_role("button", name="Delete").click()
    await button(page.get_by_role("dialog"), "Delete").click()
    await expect(page.get_by_text("No failed jobs.")).to_be_visible()


async def test_one_job_is_retried_and_one_deleted_by_keyboard(page, site):
    await open_failed(page, site, failure("Kept"), failure("Doomed"), failure("Again", "[1.0]"))
    await button(page, "Again").focus()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(button(page, "Doomed")).to_be_focused()
    assert site.redis.queue("mail") == [b'{"class":"Again","args":[1.0]}']

    await button(page, "Delete Doomed").press("Enter")
    await expect(button(page, "Cancel")).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(page.locator("dialog")).to_have_count(0)
    assert len(site.redis.failed()) == 2
    for key in ("Enter", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(button(page, "Kept")).to_be_focused()
    assert [entry["payload"]["class"] for entry in site.redis.failed()] == ["Kept"]


async def test_a_double_click_retries_one_job(page, site):
    await open_failed(page, site, failure("Last"), failure("Kept"), failure("Again"))
    await button(page, "Retry Again").click()
    await expect(rows(page, "failed")).to_have_count(2)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await expect(button(page, "Retry Kept")).to_be_focused()
    await button(page, "Retry Last").click()
    await expect(button(page, "Last")).to_be_hidden()
    assert [entry["payload"]["class"] for entry in site.redis.failed()] == ["Kept"]


async def test_failed_jobs_are_paged_and_filtered(page, site):
    page.expected = ["status of 422"]
    await open_failed(page, site, *(failure(f"Job{n}", error=f"cause {n % 10}") for n in range(60)))
    names = rows(page, "failed").locator(".link")
    for press, first, last in [("Next", 34, 10), ("Next", 9, 0), ("Previous", 34, 10)]:
        await button(page, press).click()
        await expect(names).to_have_text([f"Job{n}" for n in range(first, last - 1, -1)])

    await page.get_by_label("Class", exact=True).fill(" Job2* ")
    await page.get_by_label("Error", exact=True).fill("CAUSE 2")
    await page.keyboard.press("Enter")
    await expect(names).to_have_text(["Job22", "Job2"])
    await page.reload()
    await expect(names).to_have_text(["Job22", "Job2"])

    await page.get_by_label("Since", exact=True).fill("yesterday")
    await page.keyboard.press("Enter")
    await expect(page.locator("#failed-error")).to_contain_text("must be a time")
    await expect(button(page, "Delete matching…")).to_be_disabled()
    await button(page, "Clear").click()
    await expect(names).to_have_count(25)


async def test_bulk_actions_count_first_and_follow_the_applied_filter(page, site):
    retried = failure(retried_at="2026/03/04 06:00:00")
    mail = [failure(args=f"[{n}]") for n in range(1200)]
    await open_failed(page, site, retried, *mail, failure(queue="other"))
    dialog = page.get_by_role("dialog")
    await page.get_by_label("Queue", exact=True).fill("mail")
    await page.keyboard.press("Enter")
    await page.get_by_label("Queue", exact=True).fill("typed but not applied")

    await button(page, "Retry matching…").click()
    await expect(dialog).to_contain_text("1,200 jobs will be queued again")
    await expect(dialog).to_contain_text("Skipped: 1 entry")
    assert site.redis.queue("mail") == []
    await button(dialog, "Retry 1,200 jobs").click()
    await expect(dialog).to_contain_text("Retried 1,200 jobs.")
    assert await dialog.locator("progress").evaluate("bar => [bar.value, bar.max]") == [1200, 1200]
    assert len(site.redis.queue("mail")) == 1200
    await button(dialog, "Close").click()
    await expect(rows(page, "failed")).to_contain_text(["already retried"])

    await button(page, "Clear").click()
    for answer, left in [("Cancel", 2), ("Delete 2 jobs", 0)]:
        await button(page, "Delete all…").click()
        await expect(dialog).to_contain_text("2 jobs will be gone for good")
        await button(dialog, answer).click()
        await expect(page.locator("#failed-count")).to_have_text(str(left or ""))
        assert len(site.redis.failed()) == left


async def test_a_thousand_queues_are_paged_sorted_and_searched(page, site):
    site.redis.client.sadd("resque:queues", *(f"q{n}" for n in range(1000)))
    site.redis.push("q777", JOB, JOB)
    await page.goto(f"{site.url}/#/queues")
    names = rows(page, "queues").locator("strong")
    await expect(names).to_have_text(["q777", *(f"q{n}" for n in range(49))])

    link = page.get_by_role("link", name="Failed jobs of q5", exact=True)
    await link.focus()
    site.redis.push("q5", JOB, JOB, JOB)
    await expect(names.first).to_have_text("q5")
    await expect(link).to_be_focused()

    await button(page, "Queue").click()
    await button(page, "Next").click()
    await expect(names).to_have_text([f"q{n}" for n in range(50, 100)])
    await page.get_by_label("Find a queue").fill(" Q99")
    await expect(names).to_have_text(["q99", *(f"q{n}" for n in range(990, 1000))])


async def test_charts_follow_the_counters_and_ignore_a_reset(page, site):
    # Each status is a real one, with its time set, so that the rates are exact.
    readings = [(0, 100, 10), (2, 700, 15), (4, 0, 0), (8, 80, 4)]

    async def at_set_times(route):
        time, processed, failed = readings.pop(0) if len(readings) > 1 else readings[0]
        site.redis.client.mset({"resque:stat:processed": processed, "resque:stat:failed": failed})
        await route.fulfill(json=site.http.get("/v1/admin/status").json() | {"time": time})

    await page.route("**/status", at_set_times)
    await page.goto(site.url)
    await expect(page.locator("#throughput strong")).to_have_text("20")
    await expect(page.locator("#failures strong")).to_have_text("1")
    assert (await page.locator("#throughput .line").get_attribute("d")).count("M") == 2
    await page.get_by_role("img", name="at most 300 jobs/s").press("ArrowLeft")
    await expect(page.locator("#throughput figcaption")).to_contain_text("300jobs/s at 00:00:02")
    await expect(page.get_by_role("img", name="at most 2.5 failures/s")).to_be_visible()


async def test_a_route_is_paused_resumed_and_hurried(page, serve, redis, webhook):
    webhook.answer = lambda delivery: 500 if delivery.attempt == 1 else 200
    bridge = serve(routes={"thumbs": {"target": webhook.url, "backoff": SLOW_RETRY}})
    await page.goto(bridge.url)
    route = rows(page, "routes")
    await expect(route).to_contain_text("Healthy")
    await button(page, "Pause thumbs").click()
    await expect(route.locator(".badge")).to_have_text(["Paused"])
    redis.push("thumbs", JOB)
    await expect(route.locator("[data-label=Queued]")).to_have_text("1")
    assert webhook.deliveries == []

    await page.keyboard.press("Enter")
    await expect(route.locator("[data-label=Retrying]")).to_have_text("1")
    await button(page, "Retry now on thumbs").click()
    await expect(page.locator("#notices")).to_have_text("Retrying 1 job on thumbs now.")
    await until_async(lambda: len(webhook.deliveries) == 2)

    redis.client.set("resque:pause-all-workers", "true")
    await expect(route.locator(".badge")).to_have_text(["All paused"])
    await expect(page.get_by_text("All workers are paused.")).to_be_visible()


async def test_a_route_shows_no_process_and_then_an_open_breaker(page, serve, redis, webhook):
    webhook.answer = lambda delivery: 503
    routes = {"thumbs": {"target": webhook.url}}
    redis.push("thumbs", *[JOB] * 10)
    await page.goto(serve("gateway", routes=routes).url)
    await expect(rows(page, "routes").locator(".badge")).to_have_text(["No process"])
    serve("worker", routes=routes)
    await expect(rows(page, "routes").locator(".badge")).to_have_text(["Breaker open", "Retrying"])


async def test_jobs_held_for_a_removed_route_can_be_released(page, serve, redis, webhook):
    webhook.answer = lambda delivery: 500
    old = serve(routes={"thumbs": {"target": webhook.url, "backoff": SLOW_RETRY}})
    redis.push("thumbs", JOB)
    webhook.wait_for(1)
    old.stop()

    await page.goto(serve().url)
    await button(page, "Release thumbs").click()
    await button(page.get_by_role("dialog"), "Release").click()
    await expect(page.locator("#notices")).to_have_text("Put 1 job back on thumbs.")
    await expect(page.locator("#stranded")).to_be_hidden()
    assert [json.loads(entry)["class"] for entry in redis.queue("thumbs")] == ["Thumb"]


async def test_it_says_which_part_is_away_and_recovers(page, serve, redis):
    page.expected = ["status of 503", "net::ERR_"]
    address = f"127.0.0.1:{free_port()}"
    bridge = serve(http=address)
    await page.goto(f"{bridge.url}/#/failed")
    connection, outage = page.locator("#connection"), page.locator("#outage")
    await expect(connection).to_have_text("Live")
    for stop, start, text in [
        (redis.kill, redis.start, "The service cannot use Redis"),
        (bridge.kill, lambda: serve(http=address), "The service is not answering"),
    ]:
        stop()
        await expect(outage).to_contain_text(text)
        await expect(outage).to_contain_text("What you see is from")
        await button(page, "Refresh").click()
        await expect(page.locator("#failed-error")).to_be_visible()
        start()
        await expect(connection).to_have_text("Live")
        await expect(page.get_by_text("No failed jobs.")).to_be_visible()
        await expect(outage).to_be_hidden()


async def test_long_names_fit_a_narrow_screen(page, site):
    long = "x" * 200
    site.redis.push(long, JOB)
    await page.set_viewport_size({"width": 320, "height": 640})
    await open_failed(page, site, failure(long, queue=long, exception=long, error=long))
    cut_off = """[...document.querySelectorAll("main *, .top *")]
        .filter(element => element.getBoundingClientRect().right > innerWidth)
        .map(element => element.tagName)"""
    for name in ("Failed", "Queues", "Overview"):
        await page.get_by_role("navigation").get_by_role("link", name=name).click()
        await expect(page).to_have_title(re.compile(name))
        assert await page.evaluate(cut_off) == []
