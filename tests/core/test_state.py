import copy
import json
import pickle
import tracemalloc
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stopwise import State


def test_nothing_in_a_state_can_be_changed():
    source = {"plan": {"steps": [1]}, "messages": [{"role": "user"}]}
    state = State(source)
    source["plan"]["steps"].append(2)
    changes = [
        lambda: state["plan"]["steps"].append(3),
        lambda: state["plan"].update(a=1),
        lambda: state.__setitem__("plan", 1),
        lambda: state["messages"].append({}),
        lambda: state["messages"][0].pop("role"),
    ]
    for change in changes:
        with pytest.raises(TypeError, match="immutable"):
            change()
    assert state == {"plan": {"steps": [1]}, "messages": [{"role": "user"}]}


def test_a_state_is_serialisable():
    @dataclass
    class Source:
        url: str

    state = State(source=Source("a"), tags=("x",)).stamped(3)
    assert json.dumps(dict(state)) == '{"source": {"url": "a"}, "tags": ["x"]}'
    for clone in (pickle.loads(pickle.dumps(state)), copy.deepcopy(state)):
        assert (clone, clone.version) == (state, 3)
    odd = State(array=np.arange(2), word=np.str_("ab"), path=Path("a"), queue=deque([1]))
    assert odd == {"array": [0, 1], "word": "ab", "path": "a", "queue": [1]}
    with pytest.raises(TypeError, match="object"):
        State(handle=object())


@pytest.mark.parametrize("grow", [lambda s, m: s.append("log", m), lambda s, m: s.set(log=[*s["log"], m])])
def test_snapshots_share_their_history(grow):
    tracemalloc.start()
    snapshots = [State(log=[])]
    for n in range(1500):
        snapshots.append(grow(snapshots[-1], {"n": n}))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 1500 * 1500  # copies would hold 8 bytes for each of 750 items, on average
    assert snapshots[2]["log"] == [{"n": 0}, {"n": 1}]


@given(st.lists(st.tuples(st.integers(0, 50), st.sampled_from(["append", "set", "drop"]), st.integers(0, 2))))
def test_versions_never_disturb_each_other_and_changes_rebuild_them(edits):
    states, models = [State(log=[])], [{"log": []}]
    for base, edit, value in edits:
        state, model = states[base % len(states)], models[base % len(states)]
        if edit == "append":
            state, model = state.append("log", value), model | {"log": [*model["log"], value]}
        elif edit == "set":
            state, model = state.set(x=value), model | {"x": value}
        else:
            state, model = state.becomes({"log": state["log"][:-1]}), {"log": model["log"][:-1]}
        assert states[-1].changed(state.since(states[-1])) == model
        states.append(state)
        models.append(model)
    assert [dict(state) for state in states] == models
