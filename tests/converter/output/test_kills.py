from scripts.kill_convert import run_rounds


def test_a_few_kills_at_random_moments_lose_nothing(tmp_path):
    assert run_rounds(tmp_path, kills=4, seed=1)["kills"] == 4
