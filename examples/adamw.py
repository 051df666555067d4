"""AdamW, with a falling learning rate and clipped gradients."""

import keras

import ecmem


def adamw(learning_rate):
    return keras.optimizers.AdamW(learning_rate, weight_decay=0.01)


def main(env="Pendulum-v1", steps=10_000, **settings):
    schedule = keras.optimizers.schedules.CosineDecay(3e-3, decay_steps=steps, alpha=0.1)
    return ecmem.train(
        env, "em-td3", steps, optimizer=adamw, learning_rate=schedule, max_grad_norm=10, **settings
    )


if __name__ == "__main__":
    print(main().evaluate().mean())
