import json

from tests.support.building import eventually


def test_a_schedule_is_set_shown_run_and_removed(spectre, project, any_store):
    (project / "jobs.json").write_text(json.dumps({"id": "jobs", "version": 1, "script": "def tidy():\n    pass\n"}))
    spectre("install", "jobs.json")
    assert "has no schedule" in spectre("schedule").out
    for mistake, words in [
        (("--cron", "30 25 * * *"), "bad hour"),
        (("--cron", "@daily", "--timezone", "Berlin"), "no zone"),
        (("--cron", "@daily", "--input", '{"n": 1}'), "input"),
        (("--every", "5"), "such as 30s"),
        ((), "exactly one"),
    ]:
        assert words in spectre("schedule", "set", "leap", "tidy", *mistake, status=2).err

    shown = spectre("schedule", "set", "leap", "tidy", "--cron", "30 2 29 2 *", "--timezone", "Europe/Berlin").out
    assert shown.count("-02-29 02:30:00 CET") == 5
    spectre("schedule", "set", "often", "tidy", "--every", "200ms", "--no-catch-up", "--label", "team=a")
    listed = spectre("schedule").out
    assert ("-02-29 02:30:00 CET" in listed, "every 200ms" in listed) == (True, True)
    assert "--after leap" in spectre("schedule", "--limit", "1").out
    assert [view["catch_up"] for view in spectre("schedule", "--json").data] == [True, False]

    eventually(lambda: spectre("worker", "--until-idle", "--json").data["loops"])
    assert "often~tick-" in spectre("list", "--label", "schedule=often", "--label", "team=a").out
    assert "if resumed" in spectre("schedule", "pause", "often").out
    assert "last often~tick-" in spectre("schedule", "show", "often").out
    upcoming = spectre("schedule", "show", "often", "--json").data["next_times"]
    eventually(lambda: spectre("schedule", "show", "often", "--json").data["next_times"] != upcoming)
    assert "the schedule was paused" in spectre("schedule", "resume", "often").out
    spectre("schedule", "remove", "often")
    assert "no schedule 'often'" in spectre("schedule", "show", "often", status=2).err
