# ruff: noqa: E501
"""Uses of every built-in layer and of the operators, as Python expressions. One that starts with 2 or 3 needs that Keras.

`L` holds the layers. The inputs are those of `inputs()`.
"""

import numpy as np

from tests.support import floats, ints


def inputs():
    ids = np.array([[3, 1, 0, 2, 0], [0, 4, 4, 1, 5]], np.int32)
    return {
        "vector": floats(2, 4),
        "steps": floats(2, 5, 4),
        "gaps": floats(2, 5, 4, seed=1) * (ids != 1)[..., None],
        "image": floats(2, 7, 6, 4),
        "volume": floats(2, 4, 5, 6, 2),
        "video": floats(2, 2, 3, 4, 3, 2),
        "sound": floats(2, 64),
        "ids": ids,
        "pixels": ints(2, 7, 6, 3, low=0, high=256).astype(np.float32),
    }


_RANKED = {1: "steps", 2: "image", 3: "volume"}
_ACTIVATIONS = "linear relu sigmoid tanh softmax elu selu softplus softsign gelu swish hard_sigmoid mish exponential"
_NEW_ACTIVATIONS = (
    "relu6 leaky_relu log_softmax hard_silu hard_tanh celu glu log_sigmoid soft_shrink hard_shrink tanh_shrink"
    " squareplus sparse_plus sparse_sigmoid sparsemax"
)
_FUNCTIONS = (
    "abs negative sign square exp expm1 floor ceil round sin cos tanh sinh cosh erf sigmoid softplus reciprocal"
)
MASKED = "L.Embedding(6, 4, mask_zero=True)(ids)"
GAPPED = "L.Masking()(gaps)"

FAMILIES = {
    "core": [
        "L.Dense(3)(vector)",
        "L.Dense(3, 'relu', use_bias=False)(image)",
        "L.Dense(3, L.LeakyReLU(0.1))(steps)",
        "3 L.TernaryDense(3)(vector), L.TernaryDense(3, threshold=0.2)(steps)",
        "L.EinsumDense('abc,cde->abde', (5, 2, 3), 'tanh', 'de')(steps)",
        "L.EinsumDense('abc,bd->adc', (3, 4), bias_axes='d')(steps)",
        "L.Embedding(6, 3)(ids)",
        "3 (table := L.ReversibleEmbedding(6, 4))(ids), table(steps, reverse=True)",
        "3 (table := L.ReversibleEmbedding(6, 4, False, logit_soft_cap=1.0))(ids), table(steps, reverse=True)",
        "L.Identity()(vector), L.ActivityRegularization(0.1)(vector), L.Masking(2.0)(gaps + 2)",
        "L.Dropout(0.5)(vector), L.AlphaDropout(0.5)(vector), L.GaussianDropout(0.5)(vector), L.GaussianNoise(1)(vector)",
        *(f"L.SpatialDropout{rank}D(0.5)({x})" for rank, x in _RANKED.items()),
        *(f"L.Activation('{name}')(steps * 2)" for name in _ACTIVATIONS.split()),
        *(f"3 L.Activation('{name}')(steps)" for name in _NEW_ACTIVATIONS.split()),
        "L.ReLU()(steps), L.ReLU(6.0)(steps * 5), L.ReLU(1.5, 0.1, 0.5)(steps), L.ReLU(None, 0.2)(steps)",
        "L.LeakyReLU()(steps), L.ELU()(steps), L.ELU(0.4)(steps), L.PReLU()(steps), L.PReLU(shared_axes=[1, 2])(image)",
        "2 L.ThresholdedReLU(0.5)(steps)",
        "L.Softmax()(steps), L.Softmax(1)(steps), L.Softmax([1, 3])(image), L.Softmax()(steps, mask=gaps > -1)",
        *(f"L.{name}()([steps, gaps, vector])" for name in ("Add", "Multiply", "Average", "Maximum", "Minimum")),
        "L.Subtract()([steps, gaps]), L.Concatenate()([steps, gaps]), L.Concatenate(1)([steps, gaps])",
        "L.Dot(1)([vector, vector]), L.Dot(-1, True)([steps, gaps]), L.Dot([1, 2])([vector, steps]), L.Dot(1)([steps, gaps])",
        "L.Flatten()(image), L.Flatten('channels_first')(image), L.Reshape((-1, 2))(image), L.Permute((3, 1, 2))(image)",
        "L.RepeatVector(3)(vector)",
        "L.ZeroPadding1D((1, 2))(steps), L.ZeroPadding2D(((1, 0), (2, 3)), 'channels_first')(image), L.ZeroPadding3D()(volume)",
        "L.Cropping1D((1, 0))(steps), L.Cropping2D(((0, 2), (1, 1)), 'channels_first')(image), L.Cropping3D()(volume)",
        "L.UpSampling1D(3)(steps), L.UpSampling3D((1, 2, 3))(volume), L.UpSampling2D(2, 'channels_first')(image)",
        *(f"L.UpSampling2D((2, 3), None, '{name}')(image)" for name in ("nearest", "bilinear", "bicubic", "lanczos3")),
        "L.BatchNormalization()(image), L.BatchNormalization(1, center=False)(steps), L.BatchNormalization(scale=False)(vector)",
        "L.BatchNormalization(renorm=True)(vector)",
        "2 L.BatchNormalization([1, 3])(image)",
        "L.LayerNormalization()(steps), L.LayerNormalization([1, 3], scale=False)(image), L.LayerNormalization(1, center=False)(steps)",
        "3 L.RMSNormalization()(steps)",
        "L.GroupNormalization(2)(image), L.GroupNormalization(-1)(steps), L.GroupNormalization(2, 1)(volume)",
        "L.UnitNormalization()(steps), L.UnitNormalization([1, 2])(image)",
        "L.SpectralNormalization(L.Dense(3))(vector)",
    ],
    "windows": [
        *(
            case.format(rank=rank, x=x)
            for rank, x in _RANKED.items()
            for case in (
                "L.Conv{rank}D(3, 2)({x}), L.Conv{rank}D(2, 3, 2, 'same', activation='relu', use_bias=False)({x})",
                "L.Conv{rank}D(2, 2, padding='same', dilation_rate=2)({x})",
                "L.Conv{rank}DTranspose(3, 3, 2)({x}), L.Conv{rank}DTranspose(2, 2, 3, 'same')({x})",
                "L.Conv{rank}DTranspose(2, 3, 2, 'same', output_padding=0)({x})",
                "L.Conv{rank}DTranspose(2, 2, 3, output_padding=1)({x}), L.Conv{rank}DTranspose(2, 1, 2)({x})",
                "L.MaxPooling{rank}D(2)({x}), L.MaxPooling{rank}D(3, 2, 'same')({x})",
                "L.AveragePooling{rank}D(2)({x}), L.AveragePooling{rank}D(3, 2, 'same')({x})",
                "L.GlobalMaxPooling{rank}D()({x}), L.GlobalAveragePooling{rank}D('channels_first', keepdims=True)({x})",
                "3 L.AdaptiveAveragePooling{rank}D(3)({x}), L.AdaptiveMaxPooling{rank}D(3, 'channels_last')({x})",
                "3 L.AdaptiveAveragePooling{rank}D(1)({x}), L.MaxPooling{rank}D(2, data_format='channels_first')({x})",
                "3 L.Conv{rank}D(2, 2, data_format='channels_first', activation='softmax')({x})",
            )
        ),
        "L.Conv1D(2, 3, padding='causal', dilation_rate=2)(steps), L.Conv1D(4, 2, groups=2)(steps)",
        "L.Conv2D(6, (3, 2), (2, 1), groups=2)(image)",
        "2 L.Conv2DTranspose(2, 3, dilation_rate=2)(image)",
        "L.DepthwiseConv1D(3, 2, 'same', 2)(steps), L.DepthwiseConv2D((3, 2), dilation_rate=2)(image)",
        "L.SeparableConv1D(3, 2, 2)(steps), L.SeparableConv2D(3, 3, padding='same', depth_multiplier=2)(image)",
        "2 L.SeparableConv1D(3, 2, padding='causal')(steps)",
        "2 L.LocallyConnected1D(3, 2, 2)(steps), L.LocallyConnected2D(2, (3, 2), (2, 1), activation='relu')(image)",
        "2 L.LocallyConnected2D(2, 3, data_format='channels_first')(image)",
    ],
    "recurrent": [
        "L.SimpleRNN(3)(steps), L.SimpleRNN(3, 'relu', use_bias=False, return_sequences=True, go_backwards=True)(steps)",
        "L.LSTM(3, return_sequences=True, return_state=True)(steps, initial_state=[vector[:, :3], vector[:, 1:]])",
        "L.LSTM(3, 'softsign', 'hard_sigmoid', go_backwards=True, dropout=0.5)(steps)",
        "L.GRU(3, return_sequences=True)(steps), L.GRU(4, reset_after=False)(steps, initial_state=vector)",
        "L.GRU(3, use_bias=False, unroll=True, go_backwards=True, return_sequences=True)(steps)",
        "L.RNN([L.LSTMCell(3), L.GRUCell(2), L.SimpleRNNCell(3)], return_sequences=True)(steps)",
        "L.RNN(L.StackedRNNCells([L.GRUCell(2), L.GRUCell(3)]), return_state=True)(steps), L.RNN(L.LSTMCell(2))(steps)",
        "L.Bidirectional(L.LSTM(2, return_sequences=True, return_state=True))(steps)",
        "L.Bidirectional(L.GRU(4), 'ave')(steps, initial_state=[vector, -vector])",
        "L.Bidirectional(L.SimpleRNN(2, return_sequences=True), None)(steps)",
        "2 L.Bidirectional(L.SimpleRNN(2, return_sequences=True, go_backwards=True), 'sum')(steps)",
        "L.Bidirectional(L.SimpleRNN(2), 'mul', backward_layer=L.GRU(2, go_backwards=True))(steps)",
        "L.TimeDistributed(L.Conv1D(2, 3))(image), L.TimeDistributed(L.LSTM(2))(image)",
        "L.TimeDistributed(k.Sequential([L.Conv2D(2, 2), L.BatchNormalization(), L.Flatten(), L.Dense(2)]))(volume)",
        "L.ConvLSTM1D(2, 3, 2, return_state=True)(image), L.ConvLSTM3D(2, 2, padding='same')(video)",
        "L.ConvLSTM2D(2, (2, 3), return_sequences=True, go_backwards=True, dilation_rate=2)(volume)",
    ],
    "masks": [
        f"L.LSTM(3, return_sequences=True, return_state=True)({MASKED}), L.GRU(2, go_backwards=True)({GAPPED})",
        f"L.GRU(2)(L.Bidirectional(L.LSTM(2, return_sequences=True), 'sum')(L.Dropout(0.1)(L.Dense(2)({MASKED}))))",
        f"L.SimpleRNN(4, return_sequences=True)({MASKED}, initial_state=vector)",
        "L.SimpleRNN(4, return_sequences=True, unroll=True)(steps, initial_state=vector, mask=ids > 0)",
        f"L.RNN(L.GRUCell(2), zero_output_for_mask=True)({MASKED})",
        f"pool(L.TimeDistributed(L.Dense(2))({MASKED})), pool(L.SimpleRNN(2, return_sequences=True)({GAPPED}))",
        f"pool(L.Conv1D(2, 1)({MASKED})), pool({MASKED} * 2), pool(L.LayerNormalization()(L.Rescaling(2)({MASKED})))",
        *(f"pool(L.{name}()([{MASKED}, {GAPPED}]))" for name in ("Add", "Multiply", "Maximum", "Concatenate")),
        *(f"pool(L.{name}()([steps, {GAPPED}]))" for name in ("Add", "Multiply", "Minimum", "Concatenate")),
        f"pool(L.Concatenate(1)([{MASKED}, {GAPPED}]))",
        f"pool(k.Sequential([L.Dense(2), L.ReLU()])({MASKED})), pool(k.Sequential([L.Masking(), L.Dense(2)])(gaps))",
        f"L.MultiHeadAttention(2, 3)({MASKED}, {GAPPED}), pool(L.MultiHeadAttention(1, 2, dropout=0.1)({MASKED}, steps))",
        f"L.MultiHeadAttention(2, 3)({MASKED}, {GAPPED}, use_causal_mask=True, return_attention_scores=True)",
        f"L.Attention()([{MASKED}, {GAPPED}]), pool(L.AdditiveAttention()([{MASKED}, {GAPPED}], use_causal_mask=True))",
    ],
    "attention": [
        "L.MultiHeadAttention(2, 3, 5, output_shape=(2, 3), use_bias=False)(steps, gaps, gaps * 2)",
        "L.MultiHeadAttention(2, 2)(image, image), L.MultiHeadAttention(1, 2, attention_axes=2)(image, image)",
        "L.MultiHeadAttention(2, 2)(steps, gaps, attention_mask=L.Dot(2)([steps, gaps]) > 0)",
        "L.MultiHeadAttention(2, 2)(query=steps, value=steps[:, :3], use_causal_mask=True)",
        "3 L.MultiHeadAttention(2, 2, use_gate=True, sliding_window=2)(steps, steps)",
        "3 L.GroupQueryAttention(3, 4, 2)(steps, gaps, use_causal_mask=True)",
        "L.Attention(True)([steps, gaps, -gaps], return_attention_scores=True)",
        "L.Attention(True, 'concat')([steps, gaps], use_causal_mask=True), L.AdditiveAttention(False)([steps, gaps])",
    ],
    "preprocessing": [
        "L.Rescaling(1 / 255, -1)(pixels), L.Rescaling([1.0, 2.0, 3.0])(pixels), L.Rescaling(2)(ids)",
        "L.Normalization()(steps), L.Normalization(None)(vector), L.Normalization([1, 2], invert=True)(image)",
        "L.Normalization(mean=[1, 2, 3], variance=[4, 0.5, 6])(pixels), L.Normalization(mean=1, variance=2)(steps)",
        "L.Discretization([-1, 0, 0.5])(steps), L.Discretization([0.0], output_mode='count')(vector)",
        "L.Discretization([-1, 1], output_mode='one_hot')(vector[:, :1])",
        "L.CategoryEncoding(6)(ids), L.CategoryEncoding(6, 'one_hot')(ids[:, :1])",
        "L.CategoryEncoding(6, 'count')(ids), L.CategoryEncoding(6, 'count')(ids, count_weights=steps[:, :, 0])",
        "L.IntegerLookup(vocabulary=[4, 1])(ids), L.IntegerLookup(vocabulary=[9, 7], invert=True)(ids)",
        "L.IntegerLookup(None, 2, 0, vocabulary=[4, 1000, 2])(ids)",
        "L.IntegerLookup(None, 1, 0, vocabulary=[4, 1], output_mode='multi_hot')(ids)",
        *(f"L.Resizing(4, 9, '{name}')(image)" for name in ("bilinear", "nearest", "bicubic", "lanczos5")),
        "2 L.Resizing(4, 4, 'area')(image), L.Resizing(4, 4, 'gaussian')(image)",
        "L.Resizing(3, 6, crop_to_aspect_ratio=True)(image), L.CenterCrop(4, 3)(image), L.CenterCrop(9, 4)(image)",
        "3 L.Resizing(3, 6, pad_to_aspect_ratio=True, fill_value=1)(image), L.Resizing(3, 3, antialias=True)(image)",
        "3 L.Resizing(3, 5, data_format='channels_first')(image), L.AutoContrast()(pixels)",
        "3 L.ContrastLimitedAdaptiveHistogramEqualization(tile_grid_size=(2, 3))(pixels)",
        "3 L.MelSpectrogram(16, 8, 12, num_mel_bins=4)(sound), L.MelSpectrogram(16, 4, 9, 'hamming', 8000, 3, power_to_db=False)(sound)",
        *(
            f"3 L.STFTSpectrogram('{mode}', 8, expand_dims={len(mode) > 3})(L.Reshape((32, 2))(sound))"
            for mode in ("log", "magnitude", "psd", "real", "imag", "angle", "stft")
        ),
    ],
    "augmentation": [
        "L.RandomCrop(7, 6)(pixels), L.RandomFlip()(pixels), L.RandomTranslation(0.1, 0.1)(pixels)",
        *(f"L.Random{name}(0.2)(pixels)" for name in ("Brightness", "Contrast", "Rotation", "Zoom")),
        "2 L.RandomCrop(3, 4)(pixels), L.RandomHeight(0.2)(pixels), L.RandomWidth(0.2)(pixels)",
        *(
            f"3 L.{name}(pixels + 1)"
            for name in ["RandomColorDegeneration(0.2)", "RandomColorJitter(hue_factor=0.1)", "RandomElasticTransform()", "RandomErasing()", "RandomGaussianBlur()", "RandomGrayscale()", "RandomHue(0.2)", "RandomInvert()", "RandomPerspective()", "AugMix()", "RandomPosterization(3)", "RandomSaturation(0.2)", "RandomSharpness(0.2)", "RandomShear(0.2)", "CutMix()", "MixUp()", "MaxNumBoundingBoxes(2)", "Mosaic()", "RandAugment()", "Solarization(0.1)"]
        ),
        "3 L.Pipeline([L.Rescaling(0.5), L.Equalization(), L.CenterCrop(3, 3)])(pixels)",
    ],
    "operators": [
        "steps * 2, 1 - steps, steps / 3 + gaps, -steps, steps ** 2, abs(steps), steps // 0.5, steps % 2, ids * 2 + 1",
        "steps > 0, steps <= gaps, (steps > 0) & (gaps > 0), ~(steps > 0) | (gaps < 0), steps * np.arange(4, dtype='f')",
        "steps[:, 1:], steps[:, -1], image[:, ::-2, None, 1:4], steps[:, 0, :], steps @ np.ones((4, 2), 'f')",
        "3 image[..., 0], ids / 2, ids * 0.5, ids + steps[:, :, 0]",
        *(f"3 O.{name}(steps)" for name in (_FUNCTIONS + " relu relu6 silu gelu hard_sigmoid hard_silu elu").split()),
        *(f"2 tf.math.{name}(steps)" for name in _FUNCTIONS.split()),
        "3 k.activations.relu(steps, 0.1, 1.0), O.leaky_relu(steps), O.softmax(steps, 1)",
        "2 tf.nn.relu6(steps), tf.nn.gelu(steps), tf.nn.leaky_relu(steps, 0.1), tf.nn.softmax(steps), tf.nn.silu(steps)",
        "3 O.sqrt(abs(steps)), O.log(abs(steps)), O.log10(abs(steps)), O.rsqrt(abs(steps)), O.arctan2(steps, gaps + 9)",
        *(f"3 O.{name}(steps, 1), O.{name}(image, (1, -1), keepdims=True)" for name in ("sum", "mean", "max", "min", "var", "std")),
        *(f"2 tf.math.reduce_{name}(image, (1, -1), keepdims=True)" for name in ("sum", "mean", "max", "std", "logsumexp")),
        "3 O.any(steps > 1, -1), O.argmax(steps, 1), O.cumsum(steps, 1), O.top_k(steps, 2), O.logsumexp(steps, 1)",
        "2 tf.reduce_any(steps > 1, -1), tf.argmax(steps, 1), tf.cumsum(steps, 1), tf.math.top_k(steps, 2)",
        "3 O.norm(steps, axis=-1), O.normalize(steps), O.clip(steps, -1, 0.5), O.where(steps > 0, steps, 0.0)",
        "2 tf.norm(steps, axis=-1), tf.math.l2_normalize(steps, 1), tf.clip_by_value(steps, -1, 0.5), tf.where(steps > 0, steps, 0.0)",
        "3 O.cast(ids, 'float32'), O.one_hot(ids, 6), O.take(steps, [0, -1], 1), O.ones_like(steps), O.maximum(steps, 0.1)",
        "2 tf.cast(ids, tf.float32), tf.one_hot(ids, 6), tf.gather(steps, [0, 2], axis=1), tf.ones_like(steps)",
        "3 O.reshape(image, (-1, 42, 4)), O.transpose(image, (0, 3, 1, 2)), O.expand_dims(steps, -1), O.squeeze(steps[:, :1], 1)",
        "2 tf.reshape(image, (-1, 42, 4)), tf.transpose(image, (0, 3, 1, 2)), tf.expand_dims(steps, -1), tf.squeeze(steps[:, :1], 1)",
        "3 O.concatenate([steps, gaps], 1), O.stack([steps, gaps], -1), O.split(steps, 2, -1), O.split(steps, [1, 3], 1), O.unstack(steps, axis=2)",
        "2 tf.concat([steps, gaps], 1), tf.stack([steps, gaps], -1), tf.split(steps, 2, -1), tf.split(steps, [1, -1], 1), tf.unstack(steps, axis=2)",
        "3 O.tile(steps, (2, 1)), O.repeat(steps, 2, 1), O.flip(steps, 1), O.roll(steps, 2, 1), O.moveaxis(image, 1, -1), O.swapaxes(steps, 1, 2)",
        "2 tf.tile(steps, (1, 2, 1)), tf.repeat(steps, 2, 1), tf.reverse(steps, [1]), tf.roll(steps, 2, 1)",
        "3 O.pad(steps, [(0, 0), (1, 2), (0, 1)], constant_values=1.0), O.pad(steps, [(0, 0), (1, 2), (0, 1)], 'reflect')",
        "2 tf.pad(steps, [(0, 0), (1, 2), (0, 1)], constant_values=1.0), tf.pad(steps, [(0, 0), (1, 2), (0, 1)], 'REFLECT')",
        "3 O.einsum('bij,bkj->bik', steps, gaps), O.tensordot(steps, np.ones((4, 2), 'f'), 1), O.image.resize(image, (3, 4))",
        "3 O.einsum('bij,bkj,bkl->bil', steps, gaps, steps), O.celu(steps, -2.0), O.roll(steps, 1, 0)",
        "2 tf.matmul(steps, gaps, transpose_b=True), tf.tensordot(steps, np.ones((4, 2), 'f'), 1), tf.image.resize(image, (3, 4))",
        "2 tf.nn.depth_to_space(image, 2), tf.zeros(tf.shape(steps)), tf.range(tf.shape(steps)[1]), tf.slice(steps, [0, 1, 0], [-1, 2, 3])",
        "2 tf.reshape(steps, tf.stack([tf.shape(steps)[0], -1])), tf.math.squared_difference(steps, gaps), tf.equal(steps, gaps)",
    ],
}  # fmt: skip
