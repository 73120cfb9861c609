"""Short ways to write steps, and to see what a policy makes of them."""

from stopwise import Policy, Step, ToolCall, Usage


def call(name, arguments=None, result="", **more):
    return Step(calls=[ToolCall(name, arguments, result, **more)], usage=Usage(100, 10))


def say(text, **more):
    return Step(text=text, usage=Usage(100, 10), **more)


def page(name, lines=30):
    return "\n".join(f"{name}: line {line} with enough words to be real content" for line in range(lines))


def actions(steps, policy=None):
    """Each decision other than to continue, as (action, step, rule), up to the first stop."""
    run, taken = (policy or Policy()).start(), []
    for step in steps:
        decision = run.observe(step)
        if decision.nudge or decision.stop:
            taken.append((decision.action.value, decision.step, decision.rule))
        if decision.stop:
            break
    return taken


def signals_of(steps):
    run, seen = Policy().start(), []
    for step in steps:
        run.observe(step)
        seen.append(run.signals)
    return seen
