"""A new algorithm in one file: an actor that climbs the mean of an ensemble of critics, whose
targets come from the least of a random few, as in REDQ (Chen et al., 2021).

    ecmem train Pendulum-v1 --agent new_algorithm:Ensemble --set critics=10
"""

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

import ecmem


@dataclass(frozen=True)
class EnsembleConfig(ecmem.Settings):
    critics: int = ecmem.setting(4, "The critics of the ensemble.", least=2)
    noise: float = ecmem.setting(0.2, "The deviation of the noise on actions.", least=0)


class Ensemble(ecmem.Algorithm):
    Config = EnsembleConfig
    defaults = {"redistribute": True}
    targets = "windows"  # episodic targets, as the em- agents have
    policy_head = "tanh"

    def build(self):
        make = self.make
        self.actions = ecmem.ActionScale(make.agent.action_space)
        self.policy = make.policy(self.actions.size)
        self.critics = make.critics(self.config.critics, self.actions.size)
        self.target_critics = make.targets("target_critics", self.critics)
        self.policy_optimizer = make.optimizer("policy_optimizer", [self.policy])
        self.critic_optimizer = make.optimizer("critic_optimizer", self.critics)

    def act(self, policy, obs, explore):
        action = np.tanh(policy(obs))
        return self.make.rng.normal(action, self.config.noise) if explore else action

    def target_noise(self, rows):
        return self.make.rng.integers(self.config.critics, size=(rows, 2))

    def next_values(self, next_obs, noise):
        action = tf.tanh(self.policy(next_obs))
        values = values_of(self.target_critics, next_obs, action)
        return {"values": tf.gather(values, noise, batch_dims=1), "action": action}

    def critic_loss(self, batch):
        errors = values_of(self.critics, batch["obs"], batch["action"]) - batch["target"]
        loss = tf.reduce_mean(batch["weight"][:, None] * errors**2)
        return loss, tf.reduce_mean(tf.abs(errors), axis=1)

    def policy_loss(self, batch):
        action = tf.tanh(self.policy(batch["obs"]))
        return -tf.reduce_mean(values_of(self.critics, batch["obs"], action)), None

    def losses(self):
        return [
            ecmem.Loss("critic", self.critic_loss, self.critic_optimizer),
            ecmem.Loss("policy", self.policy_loss, self.policy_optimizer, delayed=True),
        ]

    def critique(self, obs, action):
        features = self.critics[0].features(tf.concat([obs, action], axis=1))
        value = tf.reduce_mean(values_of(self.critics, obs, action), axis=1)
        return {"value": value, "features": features}


def values_of(critics, obs, action):
    return tf.concat([critic(tf.concat([obs, action], axis=1)) for critic in critics], axis=1)


def main(env="Pendulum-v1", steps=10_000, **settings):
    return ecmem.train(env, Ensemble, steps, **settings)


if __name__ == "__main__":
    print(main().evaluate().mean())
