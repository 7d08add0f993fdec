"""The constants that were fitted to measurements, rather than derived. Each section says on what.

"Large models" are those of `benchmarks/quantization.py`, with that benchmark's photos and texts.
"Small models" are twelve of the kinds in `benchmarks/quantization_small_models.py`, but with other widths and other
data: 5,000 MNIST digits, the UCI Japanese vowels and the Boston house prices. Its own models tuned nothing.
"""

from typing import NamedTuple

# Ranges. Fitted on the large models.
DRIFT_SAMPLES, DRIFT_DECAY = 64, 0.2  # Caution.drift is for so many samples, and falls with this power of their number
CLIPPING_HARM = 4.0  # clipping errs one way and in neighbouring elements at once, so it harms more than noise does
LEAST_HEADROOM = 1.3
HEADROOM_PER_DISPERSION = 6.0
SENSITIVITY_FLOOR = 0.1  # of the mean channel's: a few backward passes miss channels that rarely matter


class Caution(NamedTuple):
    clipping_weight: float  # of the error that is estimated of clipping
    drift: float  # the mean logarithm of how much larger real inputs are than the samples
    headroom_budget: float  # times the squared error, that may be spent on widening ranges
    equalization_floor: float  # of the typical channel's range: a channel that was quiet in the samples may not stay so
    peak_margin: float  # in lengths of a channel's tail, that equalization allows beyond its peak
    equalized_share: float  # of the samples, that set the divisors. The others show how far channels then overshoot


# The first is fitted on the small models, the second on the large ones, whose test photos are unlike their samples.
WELL_SAMPLED = Caution(
    clipping_weight=0.7, drift=0.02, headroom_budget=0.03, equalization_floor=1.0, peak_margin=3.0, equalized_share=1.0
)
POORLY_SAMPLED = Caution(
    clipping_weight=1.0, drift=0.08, headroom_budget=1.1, equalization_floor=3.0, peak_margin=0.0, equalized_share=0.8
)
CHANNELS_PER_SAMPLE = (2.0, 8.0)  # of the widest layer: up to the first a model is well sampled, from the second poorly

# Tails. Fitted on the small models.
CLASSIFIER_CLIPPING_WEIGHT = 0.12  # large activations go with certain answers, which clipping them hardly changes
TAIL_SHORTENING = 0.5  # tails are shorter than the exponential ones that their highest samples suggest

# Equalization of integer activations. Fitted on the large models.
EQUALIZATION_POWERS = (0.25, 0.5, 0.75, 0.9)
EQUALIZATION_LEAST_GAIN = 0.05  # of the tensor's squared error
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
NEGLIGIBLE_SHARE = 0.01  # of the squared error: layers that together add less are rounded to nearest
ERROR_OF_4_BITS, ERROR_OF_FLOAT16 = 100, 0.001  # times the squared error of 8 bits

# Without samples. Fitted on the small models; the last line on a published pose estimator and three upscalers.
NOISE_ROUGHNESS = 0.45  # the white part of the noise that stands in for samples
NOISE_DAMPING = 0.2  # added to the diagonal of the moments that noise gives
UNSAFE_ERROR, SAFE_ERROR = 0.3, 0.08  # expected on noise: above the first, layers get 16 bits until it is the second

# Layers that compute in float. Fitted on the small models; the last two are where the faster kernel changes, on x86-64.
SMALL_CELL_WEIGHTS = 4096  # up to so many, a recurrent layer's are float16: 8 bits with their scales save little
LARGE_CELL_WEIGHTS = 1 << 15  # from so many, a recurrent layer quantizes its input on the fly
SHORT_SUM = 48  # a layer with no more terms does not

# The search. Fitted on both sets of models.
TOLERABLE_ERROR = 0.06
WEAKER_EQUALIZATION = 0.85  # the power to which the divisors are raised
CLEAR_GAIN = 0.87  # a ratio of two errors that is seldom chance
GAIN_FOR_FLOAT, GAIN_FOR_FLOAT_ENDS, GAIN_FOR_16_BITS = 0.85, 0.95, 0.7  # the ratios that pay for such a cost
MOST_WORK_AT_ENDS = 0.02  # of the model's
NEGLIGIBLE_WORK = 10_000  # multiply-adds
ERROR_FOR_16_BITS = 0.15
WIDENED_SHARE = 0.9  # of the squared error that 16 bits could remove

# Logits. Fitted on the small models.
LOGIT_RIDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # of the features' total variance
LEAST_LOGIT_SPAN, LOGIT_SPAN_PER_RESIDUAL = 12.0, 6.0  # the range that a fit is expected to need
LOGIT_MARGIN = 1.5  # standard deviations of the highest logits
LEAST_LOGIT_GAIN = 1e-3  # of the squared probabilities: samples are often classed with more certainty than new inputs
LOGIT_WEIGHT_NOISE = 0.3  # of the squared error of weights that are rounded to nearest, that compensation leaves

# The reported error. Fitted on the small models.
STANDARD_ERRORS = 2.0  # of the mean squared error, that are added to it
# Few samples are fitted too well, and hold too few of the uncertain cases that make most of a classifier's error.
MISSING_SAMPLES, MOST_OPTIMISM = 10, 1.3  # the error is multiplied by 1 + the first / the samples, up to the second
MISSING_CLASSIFIER_SAMPLES, MOST_CLASSIFIER_OPTIMISM = 25, 2.0
# Samples that a model was trained on are classed with more certainty. On new inputs, the relative squared error of the
# probabilities is taken to be at least this times that of a logit.
LEAST_UNCERTAINTY = 0.008
MOST_UNSEEN_ERROR = 0.15  # that is added for these and for clipping. A large linear estimate is too high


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
