"""The constants that were fitted to measurements, rather than derived. Each section says on what.

"Large models" are the six of `benchmarks/quantization.py`, on that benchmark's calibration data.
"""

from typing import NamedTuple

# Ranges. Fitted on the large models.
TAIL_SCALE = 0.08  # of the logarithm of how much further unseen values go, after 64 samples
TAIL_SAMPLES, TAIL_DECAY = 64, 0.2  # that scale falls with this power of the number of samples
CLIPPING_HARM = 4.0  # clipping errs one way and in neighbouring elements at once, so it harms more than noise does
HEADROOM_BUDGET = 0.7  # times the squared error, that may be spent on widening ranges
LEAST_HEADROOM = 1.3
HEADROOM_PER_DISPERSION = 6.0
SENSITIVITY_FLOOR = 0.1  # of the mean channel's: a few backward passes miss channels that rarely matter

# Equalization of integer activations. Fitted on the large models.
EQUALIZATION_POWERS = (0.25, 0.5, 0.75, 0.9)
EQUALIZATION_FLOOR = 3.0  # of the typical channel's range: a channel that was quiet in calibration may not stay so
EQUALIZATION_LEAST_GAIN = 0.1  # of the tensor's squared error
LEAST_GAIN_FOR_A_MUL = 0.002  # of the whole squared error
EQUALIZED_UNEVENNESS = 3.0  # what equalized channels err, against perfectly even ones

# Smoothing of dynamic-range layers. Fitted on the large models.
SMOOTHING_POWERS = ((0.25, 0.25), (0.5, 0.5), (0, 0.5), (0.5, 0.25))  # of the inputs' and of the weights' sizes
UNEVEN_COLUMNS = 0.2  # the logarithm of how far some column must be from the median
SMOOTHING_GAIN, ESTIMATED_SMOOTHING_GAIN = 0.6, 0.35  # of the layers' squared error, that smoothing must get below
SMOOTHING_FLOOR = 0.1  # of the mean channel
OUTLIER_CORRELATION = -0.2  # between the sizes of channels and of their weights, below which outliers are believed
PEAK_TO_RMS = 3.0

# Rounding of weights. Fitted on the large models.
COMPENSATED_SHARE = 0.5  # of the squared error, that compensation typically leaves
NEIGHBOUR_CORRELATION = 0.7  # assumed of adjacent pixels
DAMPING, DAMPING_PER_CHANNEL_AND_ROW = 0.02, 0.3  # added to the diagonal of the inputs' moments
BLOCK_SHRINKS = (1.0, 0.94, 0.88, 0.8)  # of a 4-bit block's scale
NEGLIGIBLE_SHARE = 0.02  # of the squared error: layers that together add less are rounded to nearest
ERROR_OF_4_BITS, ERROR_OF_FLOAT16 = 100, 0.001  # times the squared error of 8 bits

# The search. Fitted on the large models.
TOLERABLE_ERROR = 0.06
EQUALIZATION_STRENGTHS = (1.0, 0.9, 0.8)
GAIN_FOR_FLOAT, GAIN_FOR_BYTES = 0.85, 0.98  # of the error, that a technique with such a cost must get below
MOST_COST_OF_HEADROOM = 1.7  # times the error without it
GAIN_FOR_HEADROOM = 0.85  # of the plain error, that the other techniques must get below to pay for it


class FloatFallback(NamedTuple):
    """How readily operators are left in float, once the error is above a level."""

    above_error: float
    speed_penalty: float  # the percentage of the squared error that 1% of the work in float must remove
    least_integer_share: float  # of the multiply-adds


FLOAT_FALLBACKS = (
    FloatFallback(above_error=TOLERABLE_ERROR, speed_penalty=12.0, least_integer_share=0.75),
    FloatFallback(above_error=TOLERABLE_ERROR, speed_penalty=4.0, least_integer_share=0.75),
    FloatFallback(above_error=0.08, speed_penalty=1.0, least_integer_share=0.55),
    FloatFallback(above_error=0.15, speed_penalty=0.3, least_integer_share=0.25),
    FloatFallback(above_error=0.25, speed_penalty=0.0, least_integer_share=0.0),
)
