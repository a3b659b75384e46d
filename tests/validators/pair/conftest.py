import pytest

from tests.support.pairs import pair_flags, tiny_draft, tiny_target


@pytest.fixture
def target():
    return tiny_target()


@pytest.fixture
def draft():
    return tiny_draft()


@pytest.fixture
def validate(cli_json, tmp_path_factory):
    """Write two `Files` and run validate-sd on them."""

    def run(target, draft, *flags):
        folder = tmp_path_factory.mktemp("pair")
        paths = target.write(folder / "target"), draft.write(folder / "draft")
        return cli_json("validate-sd", *pair_flags(*paths), *flags)

    return run
