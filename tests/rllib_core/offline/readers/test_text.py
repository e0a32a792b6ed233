import gzip
import json
import re
import zipfile

import pytest
from log_files import episode, load, save, steps

from policyline.rllib_core.errors import InputError
from policyline.rllib_core.offline.readers import delimited, json_lines

CLEAN = """episode_id,step,obs_0,obs_1,action,reward,terminated
a,0,0.5,1234.5,0,1.25,false
a,1,-0.25,2.0,1,0.5,true
b,0,1.5,-3.5,1,-2.5,true
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
CSV_FORMS = {
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons and decimal commas": SEMICOLONS,
    "points between thousands": SEMICOLONS.replace("1234,5", "1.234,5"),
    "spaces between thousands": SEMICOLONS.replace("1234,5", "1\u00a0234,5"),
    "commas between thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "header case": CLEAN.replace("episode_id", "Episode ID").replace("reward", " REWARD "),
    "blank rows": CLEAN.replace("\na,1", "\n\n,,,,,,\n  \na,1") + "\n\n",
    "upper-case flags": CLEAN.replace("true", "TRUE").replace("false", "FALSE"),
    "numbers for flags": CLEAN.replace("true", "1").replace("false", "0.0"),
    "title": "Export of 3 steps, May\n\n" + CLEAN,
    "spaces after commas": CLEAN.replace(",", ", "),
    "joined files": CLEAN.replace("\nb,", f"\n{CLEAN.splitlines()[0]}\nb,"),
}


def written(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize("form", CSV_FORMS)
def test_csv_as_people_save_it_gives_the_clean_result(tmp_path, form):
    dataset = load(written(tmp_path, CSV_FORMS[form]))
    assert episode(dataset, "a")["obs"].tolist() == [[0.5, 1234.5], [-0.25, 2]]
    assert dataset.fingerprint == load(written(tmp_path, CLEAN)).fingerprint


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1234.5", '"1,234"'), "row 2: obs_1 is '1,234'.*data.decimal"),
        (SEMICOLONS.replace("1234,5", "1.234"), "row 2: obs_1 is '1.234'.*data.decimal"),
        (CLEAN.replace("-2.5", "(2.5)"), r"row 4: reward is '\(2.5\)', which is not a number"),
        (CLEAN.replace("-0.25", "#DIV/0!"), "row 3: obs_0 is '#DIV/0!'"),
        ("title\n" + CLEAN.replace("\nb,0,1.5", "\n \n\nb,0,x"), "row 7: obs_0 is 'x'"),
        (CLEAN.replace("0.5,true", "0,5,true"), "row 3: 8 cells separated by ',', but the header has 7"),
        (CLEAN.replace("false", ""), "row 2: terminated is blank"),
        (CLEAN.replace("false", "2"), "row 2: terminated is 2"),
        (CLEAN.replace("b,0", ",0"), "row 4: episode_id is blank"),
        (CLEAN.replace("a,1", "a,1.5"), "row 3: step is not a whole number"),
        (CLEAN.replace("obs_1", "Reward"), "'Reward' and 'reward' have the same name"),
        (CLEAN.replace("b,", "b" * 300 + ","), "row 4: episode_id is longer than 256 bytes"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.splitlines()[0], "holds no rows"),
        ("", "holds no rows"),
    ],
)
def test_doubtful_csv_is_refused_with_its_row_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(written(tmp_path, text))


@pytest.mark.parametrize(("mark", "value"), [(".", 1234), (",", 1.234)])
def test_the_decimal_setting_settles_a_doubt(tmp_path, mark, value):
    dataset = load(written(tmp_path, 'action,reward\n0,"1,234"\n'), one_step=True, decimal=mark)
    assert dataset.tally.reward_sum == value


@pytest.mark.parametrize("cell", ["[0.5, -1]", "[ 0.5 -1. ]", "(0.5, -1)"])
def test_a_csv_cell_may_hold_a_list(tmp_path, cell):
    dataset = load(written(tmp_path, f'obs,action,reward\n"{cell}",0,1\n'), one_step=True)
    assert dataset.read(0).columns["obs"].tolist() == [[0.5, -1]]


def test_json_with_mixed_types_blank_lines_or_an_array_gives_the_clean_result(tmp_path):
    rows = steps()
    clean = load(save(rows, tmp_path / "clean.jsonl")).fingerprint
    rows[0] |= {"reward": "0.0", "terminated": 0, "info": {"note": [1, "x"]}}
    rows[2] |= {"terminated": "TRUE", "info": 3}
    lines = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    assert load(written(tmp_path, lines, "log.jsonl")).fingerprint == clean
    assert load(written(tmp_path, json.dumps(rows, indent=2), "log.json")).fingerprint == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"reward": 1', "row 11: not one whole JSON object"),
        ("7", "row 11: each line must be a JSON object"),
        (json.dumps(steps()[0] | {"obs": [1]}), "row 11: obs has 1 values where other rows have 2"),
    ],
)
def test_a_bad_json_line_is_named(tmp_path, line, message):
    path = save(steps(), tmp_path / "log.jsonl")
    with pytest.raises(InputError, match=message):
        load(written(tmp_path, f"{path.read_text()}\n{line}\n", path.name))


@pytest.mark.parametrize(("name", "row"), [("log.csv", 201), ("log.jsonl", 200)])
def test_compression_and_block_size_change_neither_rows_nor_their_numbers(tmp_path, monkeypatch, name, row):
    rows = steps([20] * 10)
    path = save(rows, tmp_path / name)
    clean = load(path).fingerprint
    monkeypatch.setattr(delimited, "SHEET_BYTES", 8000)
    monkeypatch.setattr(json_lines, "SHEET_BYTES", 8000)
    with zipfile.ZipFile(tmp_path / "log.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, name)
        archive.writestr(f"__MACOSX/._{name}", "\0")
    for packed in (tmp_path / "log.zip", written(tmp_path, gzip.compress(path.read_bytes()), f"{name}.gz")):
        assert load(packed).fingerprint == clean
    rows[-1]["reward"] = None
    with pytest.raises(InputError, match=f"row {row}, episode ep9"):
        load(save(rows, path))
