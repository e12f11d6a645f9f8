"""The pieces that an object is cut into."""

from suboz.tune.objects import _Draft, _share_outlined, local_key


def test_outlined_functions_with_equal_bytes_stay_apart_if_they_call_different_functions():
    names = [local_key(f"OUTLINED_FUNCTION_{number}", 0) for number in range(2)]
    outlined = [
        _Draft(name, 6, 6, fold=7, refs=[to]) for name, to in zip(names, ("leaf", "deep"), strict=True)
    ]
    callers = [_Draft(f"caller{number}", 10, 10, refs=[name]) for number, name in enumerate(names)]
    _share_outlined([*callers, *outlined])
    by_key = {draft.key: draft for draft in outlined}
    assert [by_key[caller.refs[0]].refs for caller in callers] == [["leaf"], ["deep"]]
