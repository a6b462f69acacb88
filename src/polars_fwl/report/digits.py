"""Numbers as text, with as many digits as a reader can use."""

import math

SMALLEST, LARGEST = 1e-5, 1e12  # Sizes beyond these are written with an exponent.


def written(value: float, decimals: int | None) -> str:
    """No count of decimals means an exponent."""
    return f"{value:.2e}" if decimals is None else f"{value:z,.{decimals}f}"


def decimals_for(value: float, error: float | None = None) -> int | None:
    """Enough for three digits of the value and two of its error, up to six digits in all."""
    size = max(abs(value), error or 0)
    if size and not SMALLEST <= size < LARGEST:
        return None
    power = math.floor(math.log10(size or 1))
    wanted = 2 - power
    if error:  # Then the error alone decides on decimals past the third.
        wanted = max(min(wanted, 3), _decimals_for_two_digits(error))
    return max(min(wanted, 5 - power), 0)


def decimals_for_error(error: float, of_estimate: int | None) -> int | None:
    """Those of its estimate, unless that leaves it fewer than two digits."""
    if of_estimate is None or not error or _decimals_for_two_digits(error) <= of_estimate:
        return of_estimate
    return _decimals_for_two_digits(error) if error >= SMALLEST else None


def _decimals_for_two_digits(error: float) -> int:
    return 1 - math.floor(math.log10(error))
