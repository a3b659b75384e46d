import pytest

from tests.support.checkpoints import config, folder_bytes, make_checkpoint

pytest_plugins = ["tests.support.gcs", "tests.support.hub"]


@pytest.mark.parametrize("service", ["hub", "gcs"])
def test_a_remote_source_converts_to_the_same_bytes(request, cli, tmp_path, service):
    settings = config(hidden=256, mlp=512, tie_word_embeddings=True)
    source = make_checkpoint(tmp_path / "source", settings, dtype="F32")
    server = request.getfixturevalue(service)
    address = server.add("acme/a", source) if service == "hub" else server.put_folder("a", source)
    outputs = []
    for origin, output in ((source, tmp_path / "local"), (address, tmp_path / "remote")):
        result = cli("convert", "--checkpoint_path", origin, "--output_path", output)
        assert result.exit_code == 0, result.out
        outputs.append(folder_bytes(output))
        del outputs[-1]["draftdock-manifest.json"]  # it has a digest of the source's versions
    assert outputs[0] == outputs[1]
    assert server.served < 1.5 * sum(map(len, folder_bytes(source).values()))
