"""A residual Keras model as the critic."""

import keras

import ecmem


def residual(inputs: int, outputs: int, width: int = 64) -> keras.Model:
    start = keras.Input((inputs,))
    hidden = keras.layers.Dense(width)(start)
    for _ in range(2):
        branch = keras.layers.LayerNormalization()(hidden)
        branch = keras.layers.Dense(2 * width, "relu")(branch)
        hidden = hidden + keras.layers.Dense(width)(branch)
    return keras.Model(start, keras.layers.Dense(outputs)(hidden))


def main(env="Pendulum-v1", steps=10_000, **settings):
    return ecmem.train(env, "em-td3", steps, critic_network=residual, **settings)


if __name__ == "__main__":
    print(main().evaluate().mean())
