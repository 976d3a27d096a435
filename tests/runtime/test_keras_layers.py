"""Compares every supported layer with Keras 2 and Keras 3."""

import keras
import numpy as np
import pytest
import tf_keras
from harness import assert_converts, make_floats, make_ints
from keras_models import assert_matches_keras, build_model, parametrize_keras_version, run_keras, save_model

SEQUENCE = {"x": make_floats(2, 6, 4)}
IMAGE = {"x": make_floats(2, 8, 6, 4)}
VOLUME = {"x": make_floats(2, 4, 6, 4, 2)}
# Token 0 is padding; it occurs at the start, middle and end of a sequence.
TOKENS = {
    "x": np.array([[3, 1, 4, 0, 0], [0, 2, 0, 5, 6]], "int32"),
    "y": np.array([[1, 2, 0, 7, 0], [0, 2, 3, 0, 6]], "int32"),
}
SHARED_ACTIVATIONS = (
    "linear relu elu selu gelu swish mish sigmoid hard_sigmoid tanh softplus softsign exponential softmax"
)
KERAS_3_ACTIVATIONS = (
    "relu6 leaky_relu celu glu silu hard_silu hard_swish log_sigmoid sparse_sigmoid hard_tanh tanh_shrink soft_shrink "
    "hard_shrink squareplus sparse_plus log_softmax"
)


def is_keras_3(layers):
    return layers is keras.layers


def build_activations(layers, x):
    names = (SHARED_ACTIVATIONS + " " + KERAS_3_ACTIVATIONS * is_keras_3(layers)).split()
    return [layers.Activation(name)(x) for name in names] + [
        layers.ReLU()(x),
        layers.ReLU(max_value=1.0, negative_slope=0.1)(x),
        layers.ReLU(max_value=1.5, negative_slope=0.2, threshold=0.5)(x),
        layers.LeakyReLU(0.1)(x),
        layers.PReLU(shared_axes=[1])(x),
        layers.ELU(0.5)(x),
        layers.Softmax(axis=1)(x),
        layers.Softmax(axis=[1, 2])(x),
        layers.Identity()(x) if is_keras_3(layers) else layers.ThresholdedReLU(0.5)(x),
    ]


def build_dense_layers(layers, x):
    return [
        layers.Dense(3, activation="tanh")(x),
        layers.Dense(3, use_bias=False, activation=layers.LeakyReLU(0.1))(x),
        layers.Dense(3, activation=layers.PReLU())(x),
        layers.EinsumDense("abc,cde->abde", (6, 2, 3), bias_axes="d", activation="relu")(x),
        layers.EinsumDense("...x,xy->...y", 5)(x),
        layers.TimeDistributed(layers.Dense(2))(x),
    ]


def build_reshaping_layers(layers, x):
    return [
        layers.Flatten()(x),
        layers.Flatten(data_format="channels_first")(x),
        layers.Reshape((-1, 3, 2))(x),
        layers.Permute((2, 1))(x),
        layers.RepeatVector(3)(layers.Flatten()(x)),
        layers.ZeroPadding1D((1, 2))(x),
        layers.Cropping1D((1, 0))(x),
        layers.UpSampling1D(3)(x),
    ]


def build_merge_layers(layers, x):
    y, row = layers.Dense(4)(x), layers.GlobalMaxPooling1D()(x)
    return [getattr(layers, name)()([x, y, row]) for name in ("Add", "Multiply", "Average", "Maximum", "Minimum")] + [
        layers.Subtract()([x, y]),
        layers.Concatenate(axis=1)([x, y]),
        layers.Dot((1, 1))([x, y]),
        layers.Dot(-1, normalize=True)([x, row]),
        layers.Dot(1)([row, row]),
    ]


def build_conv_and_pool_1d(layers, x):
    return [
        layers.Conv1D(4, 3, padding="causal", dilation_rate=2)(x),
        layers.Conv1D(2, 2, strides=2, padding="same", use_bias=False)(x),
        layers.DepthwiseConv1D(3, depth_multiplier=2)(x),
        layers.SeparableConv1D(3, 3, padding="same")(x),
        layers.Conv1DTranspose(3, 3, strides=2)(x),
        layers.MaxPooling1D(3, 2, padding="same")(x),
        layers.AveragePooling1D(2)(x),
        layers.GlobalAveragePooling1D()(x),
        layers.GlobalMaxPooling1D(data_format="channels_first", keepdims=True)(x),
    ]


def build_conv_and_pool_2d(layers, x):
    return [
        layers.Conv2D(6, (3, 2), strides=(2, 1), padding="same", groups=2, activation="relu")(x),
        layers.Conv2D(2, 3, dilation_rate=2)(x),
        layers.DepthwiseConv2D(3, strides=2, padding="same", depth_multiplier=2)(x),
        layers.SeparableConv2D(5, 3, depth_multiplier=2, activation="tanh")(x),
        layers.Conv2DTranspose(3, (3, 4), strides=2, padding="same")(x),
        layers.Conv2DTranspose(3, 2, strides=3, use_bias=False)(x),
        layers.Conv2DTranspose(3, 3, strides=2, padding="same", output_padding=(0, 1))(x),
        layers.Conv2DTranspose(3, 3, strides=2, output_padding=1)(x),
        layers.MaxPooling2D()(x),
        layers.AveragePooling2D(3, 2, padding="same")(x),
        layers.GlobalAveragePooling2D(keepdims=True)(x),
        layers.GlobalMaxPooling2D()(x),
        layers.ZeroPadding2D(((0, 1), (2, 1)), data_format="channels_first")(x),
        layers.Cropping2D(((1, 2), (0, 1)))(x),
    ]


def build_conv_and_pool_3d(layers, x):
    return [
        layers.Conv3D(3, 3, padding="same")(x),
        layers.Conv3DTranspose(2, 2, strides=2)(x),
        layers.MaxPooling3D()(x),
        layers.AveragePooling3D((2, 3, 1))(x),
        layers.GlobalAveragePooling3D()(x),
        layers.GlobalMaxPooling3D()(x),
        layers.ZeroPadding3D((1, 0, 2))(x),
        layers.Cropping3D(1)(x),
        layers.UpSampling3D((1, 2, 3))(x),
        layers.TimeDistributed(layers.Conv2D(2, 3))(x),
    ]


def build_image_layers(layers, x):
    return [
        layers.UpSampling2D((2, 3))(x),
        layers.UpSampling2D(2, interpolation="bilinear", data_format="channels_first")(x),
        *(layers.Resizing(5, 9, method)(x) for method in ("nearest", "bilinear", "bicubic", "lanczos3", "lanczos5")),
        layers.Resizing(3, 5, crop_to_aspect_ratio=True)(x),
        layers.Resizing(3, 4, antialias=True)(x) if is_keras_3(layers) else layers.RandomCrop(4, 4)(x),
        layers.CenterCrop(5, 3)(x),
        layers.CenterCrop(10, 12)(x),
        layers.Rescaling([1.0, 2.0, 3.0, 4.0], -1)(x),
    ]


def build_normalizations(layers, x):
    return [
        layers.BatchNormalization()(x),
        layers.BatchNormalization(axis=1, scale=False)(x),
        layers.BatchNormalization(center=False)(x),
        layers.RMSNormalization()(x) if is_keras_3(layers) else layers.experimental.SyncBatchNormalization()(x),
        layers.LayerNormalization()(x),
        layers.LayerNormalization(axis=[1, 3], center=False)(x),
        layers.GroupNormalization(2)(x),
        layers.GroupNormalization(-1, axis=1, scale=False)(x),
        layers.UnitNormalization(axis=[1, 2])(x),
        layers.Normalization()(x),
        layers.Normalization(axis=None, mean=1.0, variance=4.0, invert=True)(x),
        layers.Normalization(mean=[1.0, 2.0, 3.0, 4.0], variance=[2.0] * 4)(x),
    ]


def build_training_only_layers(layers, x):
    x = layers.Dense(3)(x)
    layer_list = [layers.ActivityRegularization(0.1), layers.RandomFlip(), layers.RandomTranslation(0.1, 0.1)]
    names = "Dropout SpatialDropout2D AlphaDropout GaussianDropout GaussianNoise"
    names += " RandomBrightness RandomContrast RandomRotation RandomZoom"
    if is_keras_3(layers):
        names += " RandomColorDegeneration RandomErasing RandomGaussianBlur RandomGrayscale RandomHue RandomInvert"
        names += " RandomPerspective RandomSaturation RandomSharpness RandomShear RandomElasticTransform"
        layer_list += [layers.RandAugment(), layers.RandomColorJitter(hue_factor=0.5), layers.RandomPosterization(4)]
    else:
        names += " RandomHeight RandomWidth"
    for layer in layer_list + [getattr(layers, name)(0.5) for name in names.split()]:
        x = layer(x)
    return layers.SpatialDropout1D(0.5)(layers.Reshape((-1, 3))(x)), layers.SpatialDropout3D(0.5)(x[:, None])


def build_recurrent_layers(layers, x):
    state = [layers.Dense(3)(layers.Flatten()(x)) for _ in range(2)]
    return [
        layers.SimpleRNN(3, activation="relu", return_sequences=True, go_backwards=True)(x),
        layers.GRU(3, return_state=True)(x, initial_state=state[0]),
        layers.GRU(3, reset_after=False, recurrent_activation="hard_sigmoid", use_bias=False)(x),
        layers.LSTM(3, return_sequences=True, return_state=True)(x, initial_state=state),
        layers.LSTM(3, go_backwards=True)(x),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True, return_state=True))(x, initial_state=state * 2),
        layers.Bidirectional(layers.GRU(2), merge_mode="ave")(x),
        layers.Bidirectional(layers.SimpleRNN(2, return_sequences=True), merge_mode=None)(x),
        layers.Bidirectional(layers.GRU(2), backward_layer=layers.LSTM(2, go_backwards=True), merge_mode="mul")(x),
        layers.RNN([layers.LSTMCell(3), layers.GRUCell(2), layers.SimpleRNNCell(2)], return_sequences=True)(x),
    ]


def build_convolutional_lstm(layers, x):
    return [
        layers.ConvLSTM2D(2, 3, return_sequences=True, return_state=True)(x),
        layers.ConvLSTM1D(2, 2, strides=2, padding="same", go_backwards=True)(layers.Reshape((4, 12, 4))(x)),
        layers.ConvLSTM3D(1, 2)(layers.Reshape((2, 2, 6, 4, 2))(x)),
    ]


def build_attention(layers, x):
    other = layers.Cropping1D((2, 0))(layers.Dense(4)(x))
    image = layers.Reshape((2, 3, 4))(x)
    return [
        layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        layers.MultiHeadAttention(2, 3, value_dim=2, use_bias=False, output_shape=(5,))(
            x, other, layers.Dense(3)(other), return_attention_scores=True
        ),
        layers.MultiHeadAttention(2, 2)(image, image),
        layers.MultiHeadAttention(1, 2, attention_axes=(1,))(image, image),
        layers.Attention(use_scale=True)([x, other], return_attention_scores=True),
        layers.Attention(score_mode="concat", use_scale=True)([x, x, layers.Dense(4)(x)], use_causal_mask=True),
        layers.AdditiveAttention()([x, other]),
    ]


def build_masked_layers(layers, x, y):
    def embed_ids(ids):
        return layers.Embedding(9, 4, mask_zero=True)(ids)

    def append_average_pool(steps):
        return [steps, layers.GlobalAveragePooling1D()(steps)]

    a, b = embed_ids(x), layers.Masking()(layers.Embedding(9, 4)(y))
    c, d, e = embed_ids(y), embed_ids(x), embed_ids(y)
    return [
        append_average_pool(layers.LayerNormalization()(layers.Dense(3)(b))),
        append_average_pool(layers.Conv1D(2, 1)(a)),
        append_average_pool(layers.TimeDistributed(layers.Dense(2))(a)),
        layers.LSTM(2)(layers.GRU(3, return_sequences=True)(a)),
        append_average_pool(
            layers.SimpleRNN(2, return_sequences=True, zero_output_for_mask=True, go_backwards=True)(a)
        ),
        append_average_pool(layers.Bidirectional(layers.LSTM(2, return_sequences=True))(a)),
        layers.Bidirectional(layers.GRU(2))(a),
        *(
            append_average_pool(merge()([a, c]))
            for merge in (layers.Add, layers.Multiply, layers.Maximum, layers.Concatenate)
        ),
        append_average_pool(layers.Add()([a, layers.Embedding(9, 4)(y)])),
        append_average_pool(layers.Concatenate(axis=1)([a, c])),
        append_average_pool(layers.Attention()([a, c])),
        append_average_pool(layers.Add()([d, layers.MultiHeadAttention(2, 2)(d, d)])),
        append_average_pool(layers.MultiHeadAttention(2, 2, dropout=0.1)(e, embed_ids(x))),
    ]


def build_encodings(layers, x):
    return [
        *(layers.CategoryEncoding(5, mode)(x) for mode in ("multi_hot", "count")),
        layers.CategoryEncoding(5, "one_hot")(x[:, :1]),
        layers.Discretization([0.5, 2.0, 3.5])(layers.Rescaling(1.0)(x)),
    ]


CASES = {
    build_activations: SEQUENCE,
    build_dense_layers: SEQUENCE,
    build_reshaping_layers: SEQUENCE,
    build_merge_layers: SEQUENCE,
    build_conv_and_pool_1d: SEQUENCE,
    build_conv_and_pool_2d: IMAGE,
    build_conv_and_pool_3d: VOLUME,
    build_image_layers: IMAGE,
    build_normalizations: IMAGE,
    build_training_only_layers: IMAGE,
    build_recurrent_layers: SEQUENCE,
    build_convolutional_lstm: VOLUME,
    build_attention: SEQUENCE,
    build_masked_layers: TOKENS,
    build_encodings: {"x": make_ints(2, 6, low=0, high=5)},
}


@parametrize_keras_version
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_layers(package, case, tmp_path):
    model = build_model(package, CASES[case], lambda *inputs: case(package.layers, *inputs))
    assert_matches_keras(model, tmp_path / ("m.keras" if package is keras else "m.h5"), CASES[case])


@parametrize_keras_version
def test_batch_norm_in_training_mode(package, tmp_path):
    model = build_model(package, IMAGE, lambda x: package.layers.BatchNormalization()(x, training=True))
    assert (
        "training mode" in assert_matches_keras(model, tmp_path / "m.keras", IMAGE)["onnx"].report["notes"][0]["text"]
    )


def test_keras_3_only_layers(tmp_path):
    layers = keras.layers

    def build_outputs(x):
        volume, image = layers.Reshape((2, 3, 2, 2))(x), layers.Reshape((2, 6, 2))(x)
        return [
            layers.LayerNormalization(rms_scaling=True)(x),
            layers.GroupQueryAttention(3, 4, 2)(x, x, use_causal_mask=True),
            layers.MultiHeadAttention(2, 3, use_gate=True, sliding_window=2)(x, x),
            *(pool(3)(x) for pool in (layers.AdaptiveMaxPooling1D, layers.AdaptiveAveragePooling1D)),
            *(pool((1, 2))(image) for pool in (layers.AdaptiveMaxPooling2D, layers.AdaptiveAveragePooling2D)),
            *(pool((1, 3, 1))(volume) for pool in (layers.AdaptiveMaxPooling3D, layers.AdaptiveAveragePooling3D)),
        ]

    assert_matches_keras(build_model(keras, SEQUENCE, build_outputs), tmp_path / "m.keras", SEQUENCE)


@parametrize_keras_version
def test_dynamic_sequence_length(package, tmp_path):
    layers = package.layers

    def build_outputs(x, y):
        steps = layers.Embedding(9, 4, mask_zero=True)(x)
        other = layers.Conv1DTranspose(4, 3, strides=2)(layers.Embedding(9, 4)(y))
        return (
            layers.GRU(2)(steps),
            layers.LSTM(2, return_sequences=True)(other),
            layers.MultiHeadAttention(2, 2)(other, other, use_causal_mask=True),
        )

    assert_matches_keras(
        build_model(package, TOKENS, build_outputs, dynamic_axis_count=2), tmp_path / "m.keras", TOKENS
    )


def test_channels_first_matches_channels_last(tmp_path):
    """TensorFlow has no channels_first CPU kernels, so the expected outputs come from a channels_last model."""

    def build_conv_model(data_format, feeds):
        layers, layout_options = tf_keras.layers, {"data_format": data_format}
        layer_list = [
            layers.Conv2D(4, 3, **layout_options),
            layers.SeparableConv2D(3, 2, **layout_options),
            layers.Conv2DTranspose(2, 3, 2, **layout_options),
            layers.MaxPooling2D(**layout_options),
            layers.Flatten(**layout_options),
        ]
        return build_model(tf_keras, feeds, tf_keras.Sequential(layer_list))

    feeds = {"x": IMAGE["x"].transpose(0, 3, 1, 2)}
    expected = run_keras(build_conv_model("channels_last", IMAGE), IMAGE)
    assert_converts(save_model(build_conv_model("channels_first", feeds), tmp_path / "m.h5"), [(feeds, expected)])
