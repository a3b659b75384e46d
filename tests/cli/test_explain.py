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
