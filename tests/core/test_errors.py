import warnings

import pandas as pd

import ecmem


def test_each_call_is_warned_at_its_own_line():
    log = pd.DataFrame({"age": range(40), "drug": ["a", "b"] * 20, "cured": [0, 0, 1, 1] * 10})
    columns = {"obs": ["age"], "action": "drug", "reward": "cured"}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        ecmem.train(data=log, columns=columns, progress=False)
        ecmem.train(data=log, columns=columns, progress=False)
        ecmem.load_memory(log, columns=columns)
    about_episodes = [each for each in caught if "marks episodes" in str(each.message)]
    assert [each.filename for each in about_episodes] == [__file__] * 3
