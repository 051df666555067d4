from pathlib import Path

import numpy as np
import pytest

import ecmem
from ecmem.runs.progress import read_progress, write_progress

FILE = Path("progress.csv")


@pytest.mark.parametrize(
    "text",
    [
        "step,eval_return\n1000,-1234.5\n2000,0.25\n",
        '\ufeff"step","eval_return"\r\n"1,000","-1,234.50"\r\n"2,000","0.25"\r\n,\r\n',
        "sep=;\nstep;eval_return;\n1.000;-1.234,5;\n2.000;0,25;\n",
        "My run\n\nStep\tEval Return\n2E+03\t2.5E-01\n1 000\t\N{MINUS SIGN}1234.5\n",
    ],
    ids=["clean", "american", "german", "retyped"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_saved_again_by_a_spreadsheet_reads_the_same(text, encoding):
    FILE.write_bytes(text.lstrip("\ufeff" * (encoding == "utf-16")).encode(encoding))
    table = read_progress(FILE, ["step", "eval_return"])
    np.testing.assert_equal(table, {"step": [1000, 2000], "eval_return": [-1234.5, 0.25]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step;eval_return\n1;1.234\n", "decimal or thousands"),
        ("step,eval_return\n1,#REF!\n", "line 2: eval_return is '#REF!'"),
        ("step,eval_return\n1,2,5\n", "line 2: more cells"),
        ("step,eval_retrn\n1,2\n", "did you mean 'eval_retrn'"),
        ("", "no header"),
    ],
)
def test_a_file_that_cannot_be_read_for_certain_is_refused(text, message):
    FILE.write_text(text)
    with pytest.raises(ecmem.InputError, match=message):
        read_progress(FILE, ["eval_return"])


def test_a_column_that_appears_later_is_empty_before():
    first = {"step": 1, "episodes": 0, "updates": 0}
    write_progress(FILE, [first, first | {"step": 2, "eval_info_a,b": 1.234}])
    np.testing.assert_equal(
        read_progress(FILE, ["eval_info_a,b"])["eval_info_a,b"], [np.nan, 1.234]
    )
