"""The weights that the learned rule starts from, before it has seen a user's logs.

They are what four public workloads have in common: coding, browsing, shopping and customer service. They
name no tool or word, and the more tasks there are, the less they count.
`python -m benchmarks.prior` fits them.
"""

from stopwise.analysis.tuning.fitting import Prior

PRIOR: Prior = {
    "steps": (-0.031, 0.015),
    "spend": (-0.025, 0.01),
    "step_spend": (0.035, 0.001),
    "context_size": (-0.007, 0.005),
    "prompt_size": (0.031, -0.006),
    "output_size.now": (0.014, 0.006),
    "text_size.now": (0.013, 0.0),
    "argument_size.now": (0.025, 0.001),
    "result_size.now": (0.061, 0.002),
    "errors.now": (0.02, 0.006),
    "repeated_calls.now": (0.035, 0.007),
    "repeated_results.now": (0.018, -0.001),
    "empty_results.now": (0.028, -0.002),
    "searches.now": (0.027, 0.003),
    "stale_results.now": (-0.005, 0.001),
    "steps_without_calls.now": (-0.026, -0.012),
    "human_turns.now": (-0.05, -0.009),
    "claims.now": (-0.028, -0.012),
    "output_size.lately": (0.045, 0.01),
    "text_size.lately": (0.016, 0.008),
    "argument_size.lately": (-0.008, 0.002),
    "result_size.lately": (0.068, 0.004),
    "errors.lately": (0.013, 0.004),
    "repeated_calls.lately": (0.006, 0.015),
    "repeated_results.lately": (0.0, 0.003),
    "empty_results.lately": (-0.015, -0.008),
    "searches.lately": (0.051, 0.013),
    "stale_results.lately": (-0.009, 0.015),
    "steps_without_calls.lately": (-0.017, -0.011),
    "human_turns.lately": (-0.049, -0.004),
    "claims.lately": (-0.018, -0.011),
    "output_size.overall": (0.026, 0.013),
    "text_size.overall": (-0.012, 0.016),
    "argument_size.overall": (-0.034, -0.011),
    "result_size.overall": (0.037, -0.005),
    "errors.overall": (0.015, -0.001),
    "repeated_calls.overall": (-0.016, 0.014),
    "repeated_results.overall": (0.014, 0.01),
    "empty_results.overall": (-0.007, 0.0),
    "searches.overall": (0.024, 0.018),
    "stale_results.overall": (-0.024, 0.013),
    "steps_without_calls.overall": (-0.005, -0.005),
    "human_turns.overall": (-0.024, 0.001),
    "claims.overall": (-0.006, -0.006),
}
