"""Reading paceline.toml, as people write and save it."""

import json

import pytest

from core.errors import InputError
from paceline.configuration import DEFAULT, load_config, load_tracker_config
from tests.support.commands import config_for, paceline


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return config_for("/srv/git/my-engine", "smtp://127.0.0.1:2525", tmp_path).relative_to(tmp_path)


def edit(config, old, new):
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))
    return config


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (
            "concurrency",
            "concurency",
            'projects.mine.cases.short has no setting "concurency". Did you mean "concurrency"?',
        ),
        ("model =", "Modle =", 'projects.mine has no setting "Modle". Did you mean "model"?'),
        ("[email]", "[emial]", 'the file has no setting "emial". Did you mean "email"?'),
        ('"command"', '"vlm"', 'projects.mine.engine cannot be "vlm". Did you mean "vllm"?'),
        ('model = "my-model"', "", 'projects.mine needs the setting "model".'),
        ("backfill = 20", 'backfill = "many"', 'projects.mine.backfill must be a whole number, not "many".'),
        (
            "requests = 8",
            "requests = [8, 0]",
            "projects.mine.cases.short.requests must be greater than 0, not 0.",
        ),
        (
            "backfill = 20",
            "smallest_change = 5",
            'projects.mine.smallest_change: 5 is more than the whole. For 5 percent, write "5%".',
        ),
        ('"change-me"', "123456", "projects.mine.webhook_secret must be text in quotes."),
        (
            '"change-me"',
            '{ env = "UNSET_NAME" }',
            "projects.mine.webhook_secret is read from the variable UNSET_NAME, which is not set.",
        ),
        (
            'repository = "/srv/git/my-engine"',
            "",
            'projects.mine needs the setting "repository", or "versions" to track.',
        ),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_fix(config, old, new, told):
    with pytest.raises(InputError) as raised:
        load_tracker_config(edit(config, old, new))
    assert str(raised.value) == f"paceline.toml: {told}"


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('"my-model"', "“my-model”", "straight quotes"),
        ("[email]", "```toml\n[email]", "Remove the ``` lines"),
        ('"my-model"', "my-model", "Text needs quotes"),
        ('"my-model"', r'"C:\models\mine"', "single quotes"),
        ("smtp://127.0.0.1:2525", "me:hunter2@mail", "email.smtp_url: write it like smtp://"),
        ('"perf@example.org"', r'"perf@example.org\nBcc: x@example.org"', "is not an email address"),
        ("projects.mine", 'projects."../up"', "goes into URLs"),
    ],
)
def test_other_mistakes_say_how_to_mend_them(config, old, new, told):
    with pytest.raises(InputError, match=told) as raised:
        load_tracker_config(edit(config, old, new))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(config, encoding):
    clean = load_config(edit(config, "my-model", "modèle"))
    config.write_bytes(config.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_config(config) == clean


def test_secrets_and_paths_are_found_from_the_files_own_folder(config, tmp_path, monkeypatch):
    edit(config, '"change-me"', '{ file = "secret.txt" }')
    edit(config, '"smtp://127.0.0.1:2525"', '{ env = "MAIL" }')
    edit(config, "/srv/git/my-engine", "engine")
    edit(config, "input_tokens = 32", 'dataset = "chats.json"')
    (tmp_path / "secret.txt").write_text("from a file\n")
    monkeypatch.setenv("MAIL", "smtps://mail.example.org")
    monkeypatch.chdir("/")
    loaded = load_config(tmp_path / config)
    project = loaded.projects["mine"]
    assert project.webhook_secret.get_secret_value() == "from a file"
    assert loaded.email.smtp_url.get_secret_value() == "smtps://mail.example.org"
    assert (project.repository, project.cases["short"].dataset) == (
        f"{tmp_path}/engine",
        f"{tmp_path}/chats.json",
    )
    assert "from a file" not in repr(loaded)


def test_a_list_expands_a_case(config):
    edit(config, "concurrency = 2", 'concurrency = [1, 8]\nflags = [[], ["--eager"]]\ntestbeds = ["default"]')
    assert list(load_config(config).projects["mine"].cases) == [
        "short[concurrency=1,flags=]",
        "short[concurrency=1,flags=--eager]",
        "short[concurrency=8,flags=]",
        "short[concurrency=8,flags=--eager]",
    ]


def test_a_testbed_adds_to_the_engine(config):
    edit(config, "[email]", '[testbeds.cuda]\nflags = ["--fast"]\nenv = { A = "1" }\n[email]')
    loaded = load_config(edit(config, "backfill = 20", 'flags = ["--own"]'))
    engine = loaded.engine_on(loaded.projects["mine"], "cuda")
    assert (engine.flags, engine.env) == (["--own", "--fast"], {"A": "1"})


def test_check_passes_a_good_setup_and_names_what_is_wrong(repo, mailbox, tmp_path):
    repo.commit()
    config = config_for(repo.path, mailbox.url, tmp_path)
    good = paceline("check", cwd=tmp_path)
    assert good.returncode == 0
    assert "for each commit" in good.stdout

    mailbox.__exit__()
    edit(config, '["main"]', '["mian"]')
    edit(config, "input_tokens = 32", 'dataset = "absent.json"')
    bad = paceline("check", "--json", cwd=tmp_path)
    failed = {check["name"]: check["detail"] for check in json.loads(bad.stdout)["checks"] if not check["ok"]}
    assert (bad.returncode, list(failed)) == (1, ["mail", "repository of mine", "suite of mine"])
    assert 'Did you mean "main"?' in failed["repository of mine"]


def test_bad_input_exits_2_with_one_line(tmp_path):
    for arguments in (
        ["serve", "--config", "typo.toml"],
        ["check", "--config", "typo.toml"],
        ["runner", "--server", "ftp://x"],
        ["runner", "--server", "x:1"],
    ):
        done = paceline(*arguments, cwd=tmp_path)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_a_tracker_of_imported_results_needs_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_tracker_config(DEFAULT).projects == {}


def test_a_runner_reads_none_of_the_trackers_secrets(tmp_path):
    path = tmp_path / "paceline.toml"
    path.write_text(
        '[channels.team]\nurl = { env = "UNSET" }\n[projects.a.github]\ntoken = { env = "UNSET" }\n'
    )
    assert load_config(path, secrets=False).projects["a"].github is None
    with pytest.raises(InputError, match=r"channels\.team\.url is read from the variable UNSET"):
        load_config(path)
