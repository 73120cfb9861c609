"""The value of `--price`. The hook parses it on every event, so this loads no log reader."""

from stopwise.core.errors import InputError
from stopwise.wire.rates import Price


def parse_price(text: str) -> tuple[str, Price]:
    model, _, rates = text.rpartition("=")
    try:
        numbers = [float(rate.strip(" $")) for rate in rates.split(",")]
    except ValueError:
        numbers = []
    if not model.strip() or not 2 <= len(numbers) <= 4:
        raise InputError(f"--price {text} must look like acme-1=2.50,10 in dollars per million tokens")
    # Reading the cache never costs more than other input, so this is 2,5,10,0 meant as 2.5 and 10.0.
    if len(numbers) > 2 and numbers[2] > numbers[0]:
        raise InputError(f"--price {text} makes a cache read dearer than input; write a decimal point as .")
    return model.strip(), Price(*numbers)
