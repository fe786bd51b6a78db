"""The same deployment as several worker processes on one port."""

import signal
import sys

from tests.deployment.company import Company, answering, call, text_of
from tests.support.hosts import wait_until
from tests.support.identity_provider import identity_provider
from tests.support.postgresql import postgresql, postgresql_url  # noqa: F401


def test_clients_of_both_eras_go_on_when_every_worker_is_replaced(tmp_path, postgresql_url):  # noqa: F811
    def have_completed(step, workers):
        wait_until(lambda: company.log("front").count(f"Application {step} complete") == workers)

    with identity_provider() as provider, Company(tmp_path, provider, postgresql_url) as company:
        config = company.folder / "mcp-ext.toml"
        config.write_text(config.read_text().replace("[http]\n", "[http]\nstateless = true\n"))
        options = [
            "--workers",
            "2",
            "--port",
            str(company.ports["front"]),
        ]
        options += ["--timeout-graceful-shutdown", "10", "--timeout-worker-healthcheck", "60"]
        company.start("front", sys.executable, "-m", "uvicorn", "app:app", *options)
        have_completed("startup", 2)
        company.export("2026-01")
        token, publish = company.token(), call("publish_report", "finance", month="2026-01")
        with company.wire("front", token) as newer, company.wire("front", token, "legacy") as older:
            older.open()
            task, asked = newer.start_report("2026-01"), newer.result("tools/call", publish)

            company.processes["front"].send_signal(signal.SIGHUP)
            have_completed("shutdown", 2)
            have_completed("startup", 4)

            assert newer.outcome(task)["structuredContent"]["text"] == "north in 2026-01"
            assert text_of(newer.result("tools/call", publish | answering(asked))) == "Published 2026-01"
            assert "is 3" in text_of(older.result("tools/call", call("get-sum", "utilities", a=1, b=2)))
    have_completed("shutdown", 4)
