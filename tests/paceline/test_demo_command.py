import httpx

from tests.support.commands import Service, paceline, wait_for


def measured(url):
    commits = httpx.get(f"{url}/api/v1/projects/demo/commits").json()["items"]
    return {commit["sha"]: commit["job"] for commit in commits if commit["state"] == "measured"}


def test_the_demo_measures_and_resumes_after_ctrl_c():
    with Service("demo", "--port", "0") as first:
        url = first.wait_for_line("Dashboard: ")
        assert "already running" in paceline("demo").stderr
        first.wait_for_line("measured ")
        before = measured(url)
        assert first.stop() == 0
    with Service("demo", "--port", "0") as second:
        url = second.wait_for_line("Dashboard: ")
        wait_for(lambda: measured(url).items() > before.items())
    assert "Traceback" not in first.output() + second.output()
