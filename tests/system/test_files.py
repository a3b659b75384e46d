import pytest

from draftdock.findings.finding import DraftdockError
from draftdock.system.files import write_result


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    for name in ("config.json", "firmware.bin", "prompts.txt"):
        (tmp_path / "work" / name).touch()
    (tmp_path / "link").symlink_to("work")
    return tmp_path / "work"


def test_a_report_goes_into_a_folder_that_only_looks_like_a_checkpoint(folder):
    inputs = [folder.parent, folder / "prompts.txt", "hf://acme/draft", None, "\0"]
    write_result(folder / "report.json", b"{}", inputs)
    assert (folder / "report.json").read_bytes() == b"{}"


@pytest.mark.parametrize("named", ["work", "link/", "work/firmware.bin"])
def test_a_report_never_goes_into_an_input(folder, named):
    with pytest.raises(DraftdockError, match="RUN004"):
        write_result(folder / "config.json", b"{}", [f"{folder.parent}/{named}"])
    assert not (folder / "config.json").read_bytes()
