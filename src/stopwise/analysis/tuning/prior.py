"""The weights that the learned rule starts from, before it has seen a user's logs.

They are what four public workloads have in common: coding, browsing, shopping and customer service. They
name no tool or word, and the more tasks there are, the less they count.
`python -m benchmarks.prior` fits them.
"""

from stopwise.analysis.tuning.fitting import Prior

PRIOR: Prior = {
    "steps": (-0.097, 0.011),
    "spend": (-0.116, 0.009),
    "step_spend": (-0.081, 0.003),
    "context_size": (-0.174, 0.004),
    "prompt_size": (-0.01, -0.005),
    "output_size.now": (0.034, 0.005),
    "text_size.now": (0.021, 0.002),
    "argument_size.now": (0.027, 0.0),
    "result_size.now": (0.05, 0.004),
    "errors.now": (0.017, 0.005),
    "repeated_calls.now": (0.03, 0.007),
    "repeated_results.now": (0.013, -0.001),
    "empty_results.now": (0.019, 0.004),
    "searches.now": (0.062, 0.006),
    "stale_results.now": (-0.008, 0.003),
    "steps_without_calls.now": (-0.018, -0.007),
    "human_turns.now": (-0.031, -0.005),
    "claims.now": (-0.019, -0.007),
    "output_size.lately": (0.052, 0.008),
    "text_size.lately": (0.001, 0.007),
    "argument_size.lately": (-0.006, 0.002),
    "result_size.lately": (0.06, 0.003),
    "errors.lately": (0.014, 0.004),
    "repeated_calls.lately": (0.008, 0.012),
    "repeated_results.lately": (-0.008, 0.004),
    "empty_results.lately": (-0.022, 0.001),
    "searches.lately": (0.067, 0.013),
    "stale_results.lately": (-0.02, 0.013),
    "steps_without_calls.lately": (-0.024, -0.006),
    "human_turns.lately": (-0.023, -0.002),
    "claims.lately": (-0.025, -0.007),
    "output_size.overall": (0.03, 0.01),
    "text_size.overall": (-0.022, 0.011),
    "argument_size.overall": (-0.033, -0.004),
    "result_size.overall": (0.048, -0.002),
    "errors.overall": (0.006, 0.001),
    "repeated_calls.overall": (-0.017, 0.012),
    "repeated_results.overall": (-0.017, 0.008),
    "empty_results.overall": (-0.033, 0.003),
    "searches.overall": (0.061, 0.017),
    "stale_results.overall": (-0.042, 0.011),
    "steps_without_calls.overall": (-0.016, -0.003),
    "human_turns.overall": (-0.013, 0.0),
    "claims.overall": (-0.017, -0.004),
}
