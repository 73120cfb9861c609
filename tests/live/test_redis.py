import shutil
import socket
import subprocess
import sys
import time

import pytest
import redis

from stopwise import BreakerOpen, Estimate, Policy
from stopwise.live.redis import RedisBreaker, RedisBudget
from tests.live.agents import work


def eventually(condition):
    for _ in range(500):
        try:
            if condition():
                return
        except redis.ConnectionError:
            pass
        time.sleep(0.02)
    pytest.fail("it never happened")


class Server:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.folder, self.url = folder, f"redis://127.0.0.1:{self.port}"

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        eventually(redis.Redis.from_url(self.url).ping)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def server(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    server = Server(tmp_path)
    server.start()
    yield server
    server.stop()


def worker(url, code):
    prelude = (
        "import sys, time; from stopwise import *; from stopwise.live.redis import *; url = sys.argv[1]\n"
    )
    return subprocess.Popen([sys.executable, "-c", prelude + code, url], stdout=subprocess.PIPE, text=True)


def test_workers_in_many_processes_never_overspend(server):
    code = (
        "from tests.live.agents import counter\n"
        "loop = AgentLoop(counter(), estimate=lambda state: Estimate(cost_usd=0.1))\n"
        "print(loop.run_sync(budget=RedisBudget(url, 'day', 30)).spent.steps)"
    )
    workers = [worker(server.url, code) for _ in range(4)]
    assert sum(int(each.communicate()[0]) for each in workers) == 300
    assert RedisBudget(server.url, "day", 30).left == {"cost_usd": 0}


def test_a_reservation_lasts_while_its_holder_lives_and_no_longer(server):
    holder = worker(
        server.url, "print(RedisBudget(url, 'b', 1, lease=1).reserve(0, 1), flush=True); time.sleep(60)"
    )
    budget = RedisBudget(server.url, "b", 1)
    try:
        assert holder.stdout.readline().strip() != "None"
        time.sleep(1.5)
        assert budget.reserve(0, 0.5) is None
    finally:
        holder.kill()
        holder.communicate()
    eventually(lambda: budget.reserve(0, 0.5))


def test_a_lost_server_stops_runs_and_loses_no_spend(server):
    budget = RedisBudget(server.url, "b", 1, lease=0.3)
    run = Policy().start(budget=budget)
    assert not run.observe(work(1, cost=0.5)).stop
    assert not run.before_call(Estimate(cost_usd=0.3)).stop
    server.stop()
    assert "cannot be reached" in run.observe(work(2, cost=0.2)).reason
    assert "cannot be reached" in Policy().start(budget=budget).before_call().reason
    server.start()
    eventually(lambda: RedisBudget(server.url, "b", 1).left == {"cost_usd": 0.3})


def test_a_breaker_is_shared_and_still_counts_without_its_server(server):
    code = "Policy().start(breaker=RedisBreaker(url, 'b', 2), workflow='w').finish(error=OSError())\n"
    worker(server.url, code * 2).communicate()
    breaker = RedisBreaker(server.url, "b", 2)
    with pytest.raises(BreakerOpen):
        Policy().start(breaker=breaker, workflow="w")
    server.stop()
    for _ in range(2):
        Policy().start(breaker=breaker, workflow="v").finish(error=OSError())
    with pytest.raises(BreakerOpen):
        Policy().start(breaker=breaker, workflow="v")
