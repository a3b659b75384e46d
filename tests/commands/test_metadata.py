import pytest

OTHERS = ["kind: ModelBundle\n", '{"model_type": "llama"}', '{"data": []}', "[1]", "\x00\x01"]
OTHERS += ['{"schema_version": 1, "verdict": "pass"}', '{"schema_version": 2}']


@pytest.mark.parametrize("text", OTHERS)
def test_export_leaves_another_kind_of_file_alone(cli_json, tmp_path, text):
    file = tmp_path / "serving-metadata.json"
    file.write_text(text)
    for path in (file, tmp_path):
        result = cli_json("metadata", "export", "--output_path", path)
        assert (result.exit_code, result.codes(), file.read_text()) == (2, {"RUN004"}, text)


@pytest.mark.parametrize("data", [b"", '{"schema_version": 1, "families": 3}'.encode("utf-16")])
def test_export_replaces_an_empty_file_and_its_own_format(cli_json, tmp_path, data):
    file = tmp_path / "site.json"
    file.write_bytes(data)
    for _ in range(2):
        assert cli_json("metadata", "export", "--output_path", file).exit_code == 0
        assert "llama3-70b" in file.read_text()


@pytest.mark.parametrize(("second", "exit_code"), [(4096, 0), (8192, 2)])
def test_a_repeated_key_counts_only_if_its_values_differ(cli_json, tmp_path, second, exit_code):
    file = tmp_path / "models.json"
    lengths = f'"context_length": 4096, "context_length": {second}'
    file.write_text('{"data": [{"id": "a", ' + lengths + "}]}")
    assert cli_json("metadata", "show", "--server", file).exit_code == exit_code
