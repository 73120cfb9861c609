"""A guarded agent on a model small enough for a laptop's CPU, which is also small enough to go astray.

pip install ".[smolagents]" "smolagents[transformers]"
python examples/local_model.py
"""

from smolagents import CodeAgent, TransformersModel, tool

from stopwise import MaxSeconds, MaxSteps, Policy, RunStopped
from stopwise.adapters import watch
from stopwise.adapters.smolagents import Stopwise


@tool
def population(city: str) -> int:
    """The number of people who live in a city.

    Args:
        city: The city's name.
    """
    return {"Oslo": 717_710, "Bergen": 291_940}[city]


def is_the_sum(state):
    return state.claimed and str(state.answer) == "1009650"


model = TransformersModel("HuggingFaceTB/SmolLM2-135M-Instruct", max_new_tokens=100)
policy = Policy(Policy().rules | MaxSteps(15) | MaxSeconds(600))
agent = Stopwise(policy, verify=is_the_sum, record="runs").attach(CodeAgent([population], model))

with watch() as run:
    try:
        print(agent.run("How many people live in Oslo and Bergen together?"))
    except RunStopped as stopped:
        print("So far:", stopped.outcome.partial)
print(run.outcome)
