from draftdock.commands.explain import all_rules


def test_a_rule_is_explained_in_full(cli, cli_json):
    rule, result = all_rules()["SRV002"], cli("explain", "srv002")
    words = " ".join(result.out.split())
    assert result.exit_code == 0
    assert all(part in words for part in (rule.title, rule.why, rule.fix, "exit 2"))
    assert cli_json("explain", "SRV002").json["rule"]["why"] == rule.why


def test_without_a_code_every_rule_is_listed(cli):
    assert [line.split()[0] for line in cli("explain").out.splitlines()] == list(all_rules())


def test_an_unknown_code_gets_the_nearest(cli):
    result = cli("explain", "SRV02")
    assert result.exit_code == 2
    assert "Did you mean SRV0" in result.out


def test_an_explanation_is_headed_by_the_problem_and_not_by_the_passing_case(cli):
    assert [r.code for r in all_rules().values() if r.problem in ("", r.title)] == []
    assert cli("explain", "EST020").out.startswith("EST020  The best draft gains less than 5%")
